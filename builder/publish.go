package builder

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

const (
	rootSuffix = ".root.squashfs"
	sumsName   = "SHA256SUMS"
)

// Result is a finished build.
type Result struct {
	// Root is the path of the root file system.
	Root string `json:"root"`
	// Disks are paths, by format.
	Disks map[string]string `json:"disks"`
	Files []File            `json:"files"`
	// Unchanged says that all the files were there already.
	Unchanged bool `json:"unchanged"`
}

// File is one output file.
type File struct {
	Path   string       `json:"path"`
	Size   int64        `json:"size"`
	SHA256 cache.Digest `json:"sha256"`
}

// record is what the cache remembers of the last build into a folder.
type record struct {
	// Inputs is the digest of all that decides the files' bytes.
	Inputs   cache.Digest
	Files    map[string]written
	Warnings []string
}

type written struct {
	SHA256         cache.Digest
	Size, Modified int64
}

func recordKey(t Target) string {
	dir, _ := filepath.Abs(t.Dir)
	return "output " + dir
}

func (t Target) names() []string {
	var names []string
	for _, f := range t.Formats {
		names = append(names, t.Name+f.Suffix)
	}
	return append(names, t.Name+rootSuffix, t.Name+sbomSuffix, t.Name+provenanceSuffix, sumsName)
}

// lastBuild returns a record of the files that were made from these inputs and are still untouched.
func (s sources) lastBuild(in inputs, t Target) (record, error) {
	text, err := json.Marshal([]any{s.identity, s.Arch, t.Name, s.withoutMirrors(), in.lock, in.layers.Digest(), s.signing()})
	if err != nil {
		return record{}, err
	}
	var last record
	inputs := cache.Digest(tree.Bytes(text).SHA256)
	if memo, ok := s.Cache.Recall(recordKey(t)); !ok || json.Unmarshal(memo, &last) != nil || last.Inputs != inputs {
		return record{Inputs: inputs, Files: map[string]written{}}, nil
	}
	listed := len(last.Files)
	maps.DeleteFunc(last.Files, func(name string, w written) bool {
		info, err := os.Stat(filepath.Join(t.Dir, name))
		return err != nil || info.Size() != w.Size || info.ModTime().UnixNano() != w.Modified
	})
	if len(last.Files) < listed {
		delete(last.Files, sumsName)
	}
	return last, nil
}

func (r record) covers(t Target) bool {
	return !slices.ContainsFunc(t.names(), func(name string) bool { return r.Files[name] == written{} })
}

func (p Progress) writeFormats(ctx context.Context, d disk.Disk, t Target, out *stage.Dir) ([]*os.File, error) {
	var files []*os.File
	for _, format := range t.Formats {
		name := t.Name + format.Suffix
		p.Phase("Writing " + filepath.Join(t.Dir, name))
		f, err := out.Create(name)
		if err != nil {
			return nil, err
		}
		if err := format.Write(ctx, f, d); err != nil {
			return nil, fmt.Errorf("writing the %s image: %w", format.Name, err)
		}
		files = append(files, f)
	}
	return files, nil
}

// publish puts the files in place, with their checksums. Other formats of the
// same image that are still in the folder stay among the checksums.
func (s sources) publish(ctx context.Context, in inputs, r record, warnings []string, sealed *sealer, t Target, out *stage.Dir) (record, error) {
	r.Warnings = warnings
	if err := sealed.Wait(); err != nil {
		return r, err
	}
	for f, w := range sealed.files {
		r.Files[out.Name(f)] = w
	}
	add := func(name string, data []byte) error {
		f, err := create(out, name, data)
		if err == nil {
			r.Files[name], err = measure(f)
		}
		return err
	}
	delete(r.Files, sumsName)
	delete(r.Files, t.Name+provenanceSuffix)
	provenance, err := s.provenance(in, r)
	if err != nil {
		return r, err
	}
	if err := add(t.Name+provenanceSuffix, provenance); err != nil {
		return r, err
	}
	if err := add(sumsName, r.sums()); err != nil {
		return r, err
	}
	memo, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	// The record goes first: it is believed only of files that match it.
	if err := s.Cache.Remember(recordKey(t), memo); err != nil {
		return r, err
	}
	return r, out.Commit(ctx)
}

func (r record) sums() (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		text = fmt.Appendf(text, "%s  %s\n", r.Files[name].SHA256.Hex(), name)
	}
	return text
}

// leftovers warns of disks that an earlier build wrote, which look like this image and may be another.
func (r record) leftovers(t Target) (warnings []string) {
	for _, name := range format.Names() {
		format, _ := format.Lookup(name)
		file := t.Name + format.Suffix
		path := filepath.Join(t.Dir, file)
		if _, err := os.Stat(path); err == nil && r.Files[file] == (written{}) {
			warnings = append(warnings, fmt.Sprintf("%s is left from an earlier build and may hold another image; add %s to --format, or delete it", path, name))
		}
	}
	return warnings
}

func (p Progress) report(r record, t Target, unchanged bool) Result {
	for _, warning := range slices.Concat(r.Warnings, r.leftovers(t)) {
		p.Warn(warning)
	}
	result := Result{Root: filepath.Join(t.Dir, t.Name+rootSuffix), Disks: map[string]string{}, Unchanged: unchanged}
	for _, f := range t.Formats {
		result.Disks[f.Name] = filepath.Join(t.Dir, t.Name+f.Suffix)
	}
	for _, name := range t.names() {
		result.Files = append(result.Files, File{filepath.Join(t.Dir, name), r.Files[name].Size, r.Files[name].SHA256})
	}
	return result
}
