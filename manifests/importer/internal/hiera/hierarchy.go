package hiera

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// level is one path of a hierarchy, with the files that some facts would lead to.
type level struct {
	pattern string
	files   []*file
}

type file struct {
	path string
	// facts are those that lead to the file.
	facts map[string]string
	vars  vars.Set
}

const maxFiles = 20_000

var placeholder = regexp.MustCompile(`%\{([^}]*)\}`)

// factName gives one name to the spellings of a fact.
func factName(text string) string {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(text), "::"), "facts.")
	switch text {
	case "trusted.certname", "clientcert", "certname", "fqdn", "networking.fqdn", "trusted.hostname", "hostname", "networking.hostname":
		return nodeFact
	case "osfamily":
		return "os.family"
	case "operatingsystem":
		return "os.name"
	}
	return text
}

const nodeFact = "hostname"

// readHierarchy reads a hiera.yaml of version 5 or 3.
func (d *Data) readHierarchy(config string, top map[string]any, at manifests.Position) error {
	entries, _ := top["hierarchy"].([]any)
	defaults, _ := top["defaults"].(map[string]any)
	if old, ok := top[":hierarchy"].([]any); ok {
		backend, _ := top[":yaml"].(map[string]any)
		defaults = map[string]any{"datadir": backend[":datadir"]}
		for _, name := range old {
			entries = append(entries, map[string]any{"path": vars.Text(name) + ".yaml"})
		}
	}
	if len(entries) == 0 {
		return vars.Errorf(at, "there is no hierarchy here; list its levels, or name the data files in its place")
	}
	var missing error
	levels := len(d.levels)
	for _, entry := range entries {
		e, _ := entry.(map[string]any)
		var patterns []any
		for _, key := range []string{"path", "paths", "glob", "globs"} {
			if list, ok := e[key].([]any); ok {
				patterns = append(patterns, list...)
			} else if e[key] != nil {
				patterns = append(patterns, e[key])
			}
		}
		if len(patterns) == 0 {
			d.warn(at, "the level %s has no path or glob, so it is skipped; Kiln reads only files", vars.Text(e["name"]))
		}
		dir, _ := e["datadir"].(string)
		inherited, _ := defaults["datadir"].(string)
		folder, err := dataFolder(filepath.Dir(config), cmp.Or(dir, inherited, "data"), at)
		if err != nil {
			missing = cmp.Or(missing, err)
			d.warn(at, "the datadir %s is not beside this file, so the level %s is skipped; copy it there if it holds settings", cmp.Or(dir, inherited, "data"), vars.Text(e["name"]))
			continue
		}
		for _, pattern := range patterns {
			if err := d.addLevel(folder, vars.Text(pattern)); err != nil {
				return err
			}
		}
	}
	if len(d.levels) == levels {
		return missing
	}
	return nil
}

// dataFolder looks only at and below hiera.yaml's folder for a path that was the Puppet server's.
func dataFolder(base, datadir string, at manifests.Position) (string, error) {
	candidates := []string{filepath.Join(base, datadir), filepath.Join(base, path.Base(datadir))}
	if filepath.Base(base) == path.Base(datadir) {
		candidates = append(candidates, base)
	}
	for _, folder := range candidates {
		if info, err := os.Stat(folder); err == nil && info.IsDir() {
			return folder, nil
		}
	}
	return "", vars.Errorf(at, "the datadir %s is not beside this file; copy it there, or name the data files", datadir)
}

func (d *Data) addLevel(folder, pattern string) error {
	pattern = path.Clean(pattern)
	var names []string
	syntax := "^"
	for i, literal := range placeholder.Split(pattern, -1) {
		if i > 0 {
			syntax += "([^/]+)"
			names = append(names, factName(placeholder.FindAllStringSubmatch(pattern, -1)[i-1][1]))
		}
		syntax += strings.NewReplacer(`\*\*/`, `(?:.*/)?`, `\*`, `[^/]*`, `\?`, `[^/]`).Replace(regexp.QuoteMeta(literal))
	}
	matcher, l := regexp.MustCompile(syntax+"$"), level{pattern: pattern}
	err := d.walk(folder, func(name string) error {
		m := matcher.FindStringSubmatch(name)
		if m == nil {
			return nil
		}
		f, err := d.read(filepath.Join(folder, name))
		for i, fact := range names {
			f.facts[fact] = m[i+1]
		}
		l.files = append(l.files, f)
		return err
	})
	d.levels = append(d.levels, l)
	return err
}

func (d *Data) walk(folder string, f func(name string) error) error {
	seen := 0
	return fs.WalkDir(os.DirFS(folder), ".", func(name string, e fs.DirEntry, err error) error {
		switch seen++; {
		case err != nil:
			return manifests.Inputf("reading %s: %w; check the path", folder, err)
		case seen > maxFiles:
			return manifests.Inputf("%s holds more than %d files, the limit; name the folder of Hiera's data", folder, maxFiles)
		case e.IsDir() && name != "." && e.Name()[0] == '.':
			return fs.SkipDir
		case vars.IsBrokenLink(e, filepath.Join(folder, name)):
			d.warn(manifests.Position{File: filepath.Join(folder, name)}, vars.BrokenLink)
			return nil
		case e.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".eyaml", ".json"}, path.Ext(name)):
			return nil
		}
		return f(name)
	})
}

// read parses a file once, however many levels lead to it.
func (d *Data) read(path string) (*file, error) {
	f := &file{path: path, facts: map[string]string{}, vars: d.parsed[path]}
	if f.vars != nil {
		return f, nil
	}
	text, err := vars.ReadText(path)
	if err != nil {
		return f, err
	}
	all, err := vars.ParseYAML(path, text)
	f.vars = vars.Set{}
	for _, v := range all {
		f.vars[v.Name] = v
	}
	d.parsed[path] = f.vars
	if !f.isConfig() {
		d.Vars = append(d.Vars, all...)
	}
	return f, err
}

func (f *file) isConfig() bool {
	return f.vars[":hierarchy"] != nil || f.vars["hierarchy"] != nil && f.vars["version"] != nil
}

// concernsModule reports whether the file sets a parameter of the module.
func (f *file) concernsModule() bool {
	return slices.ContainsFunc(vars.Keys(f.vars), func(name string) bool { return strings.HasPrefix(name, Prefix) })
}

// givesRole reports whether the file makes a machine a controller or a worker.
func (f *file) givesRole() bool {
	return slices.ContainsFunc([]string{"controller", "worker"}, func(name string) bool {
		v := f.vars[Prefix+name]
		return v != nil && v.Value == true
	})
}
