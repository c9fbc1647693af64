package containerd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/pelletier/go-toml/v2"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/repair"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	contentDir = "/io.containerd.content.v1.content"
	// salvageDir is an OCI layout of the loaded images, from a rebuild until they are back.
	salvageDir = "/kiln-salvage"
	// condemned carries a damage over the reboot that its repair needs.
	condemned = "/var/lib/kiln/containerd-damaged"
)

var (
	// The first is two containers of one name.
	refusesStore = regexp.MustCompile(`failed to recover state: failed to reserve|(?s:\npanic: .{0,600}go\.etcd\.io/bbolt)`)
	lease        = regexp.MustCompile(`^[0-9a-f]{64}\r?\n\S+$`)
)

// damage is a file that is not as it was written.
type damage struct{ Path, Kind string }

// store is containerd's root while containerd does not run.
type store struct {
	root string
	log  repair.Log
	// sources are OCI layouts that may have a blob too.
	sources []string
}

// rootInUse follows containerd.config, which may move the store.
func rootInUse() string {
	var config struct{ Root string }
	text, _ := os.ReadFile(configPath)
	_ = toml.Unmarshal(text, &config) // containerd says what is wrong with it.
	return filepath.Clean(cmp.Or(config.Root, root))
}

// Mend clears the way for containerd.
func Mend(ctx context.Context, start repair.Start) error {
	s := store{rootInUse(), repair.Repairs, []string{osimage.ImagesDir, loadedDir}}
	var found *damage
	if text, err := os.ReadFile(condemned); err == nil {
		_ = json.Unmarshal(text, &found) // If it is lost, the damage shows again.
	}
	if refusesStore.MatchString(start.LastWords) {
		found = &damage{s.root, "refused by containerd"}
	}
	var err error
	if found == nil {
		found, err = s.check(start.First)
	}
	switch {
	case found == nil:
		return errors.Join(err, s.discardScraps("/var/lib/cni", start.First))
	case repair.Started("kubelet"):
		// Containers run on, with their mounts and networks, and only the store knew of them.
		text, _ := json.Marshal(found)
		if _, err := host.WriteFile(condemned, text, 0o600); err != nil {
			return err
		}
		slog.Warn(found.Path + " is " + found.Kind + "; restarting the machine to rebuild containerd's store")
		if err := host.Run(ctx, "systemctl", "--no-block", "reboot"); err != nil {
			return err
		}
		// A containerd that started now would collect the blobs that its database has lost.
		time.Sleep(time.Minute)
		return nil
	}
	// From here on the next import starts over, whatever happens.
	if _, err := host.WriteFile(importing, nil, 0o600); err != nil {
		return err
	}
	// The pods' addresses would never be given back.
	return errors.Join(s.rebuild(*found, loadedDir), host.Erase([]string{"/var/lib/cni"}, nil), host.Remove(condemned))
}

// rebuild empties the store, but for the blobs from which the images that no registry has can be imported again.
func (s store) rebuild(d damage, loaded string) error {
	salvage := s.root + salvageDir
	if index, err := os.ReadFile(loaded + "/index.json"); err == nil && !host.Exists(salvage+"/blobs") {
		if _, err := host.WriteFile(salvage+"/index.json", index, 0o600); err != nil {
			return err
		}
		if err := os.Rename(s.root+contentDir+"/blobs", salvage+"/blobs"); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	s.log.Note(d.Path, d.Kind, "containerd's store was rebuilt, and pods pull their images again")
	return empty(s.root)
}

// empty deletes only what containerd has made. The root may be a disk of its own, with volumes beside the store.
func empty(root string) error {
	entries, _ := os.ReadDir(root) // Erase says why not.
	var spared []string
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "io.containerd.") && e.Name() != "tmpmounts" {
			spared = append(spared, filepath.Join(root, e.Name()))
		}
	}
	return host.Erase([]string{root}, spared)
}

// discardScraps deletes the small records that are damaged. A pod's address and network go only when no pod runs.
func (s store) discardScraps(cni string, noPods bool) (err error) {
	valid := map[string]func([]byte) bool{
		s.root + "/io.containerd.grpc.v1.introspection/uuid":      func(text []byte) bool { return uuid.Validate(string(text)) == nil },
		s.root + "/io.containerd.grpc.v1.cri/containers/*/status": json.Valid,
	}
	if noPods {
		valid[cni+"/results/*"] = json.Valid
		// Other pod networks keep their addresses here.
		valid[cni+"/networks/*/[0-9a-f]*[.:]*"] = lease.Match
		valid[cni+"/networks/*/last_reserved_ip.*"] = func(text []byte) bool { return new(netip.Addr).UnmarshalText(text) == nil && len(text) > 0 }
	}
	for pattern, ok := range valid {
		for _, path := range repair.Glob(pattern) {
			if text, errRead := os.ReadFile(path); errRead == nil && !ok(text) {
				err = errors.Join(err, s.log.Discard(path, repair.Unless(false, text)))
			}
		}
	}
	return err
}
