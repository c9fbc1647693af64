package daemons

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	exportsPath = "/etc/exports.d/kiln.exports"
	// nfsRoot is what NFSv4 clients see as /, since the real one, a squashfs,
	// cannot be exported. It holds only a bind mount of each volume: the server
	// changes from one export's options to another's only at a mount point.
	nfsRoot = "/var/lib/kiln/.nfs-root"
)

// exports is empty without clients, since a line that names none is open to all.
func exports(o protocol.DesiredState) []byte {
	var clients []string
	for _, subnet := range o.Cluster.NFS.Clients {
		clients = append(clients, subnet.String())
	}
	if len(clients) == 0 {
		for _, address := range o.NFSClients {
			clients = append(clients, address.String())
		}
	}
	names := o.Cluster.NFS.Exported()
	if len(clients) == 0 || len(names) == 0 {
		return nil
	}
	rootOptions := "ro,sync,no_subtree_check,fsid=0"
	var volumes []byte
	for _, name := range names {
		options := o.Cluster.NFS.Volumes[name].Options
		if slices.Contains(options, "insecure") && !strings.HasSuffix(rootOptions, "insecure") {
			rootOptions += ",insecure"
		}
		// The last of two opposites holds. Clients' handles hold the fsid, so it must outlast a reboot.
		fsid := uuid.NewSHA1(uuid.NameSpaceDNS, []byte(name))
		options = slices.Concat([]string{"rw", "sync", "root_squash", "no_subtree_check"}, options, []string{"fsid=" + fsid.String()})
		volumes = append(volumes, exportLine(nfsRoot+"/"+name, strings.Join(options, ","), clients)...)
	}
	return append(exportLine(nfsRoot, rootOptions, clients), volumes...)
}

func exportLine(path, options string, clients []string) []byte {
	line := []byte(path)
	for _, client := range clients {
		line = fmt.Appendf(line, " \\\n  %s(%s)", client, options)
	}
	return append(line, '\n')
}

// EnsureNFS exports the cluster's volumes, and no others. It never removes a volume's files.
func EnsureNFS(ctx context.Context, o protocol.DesiredState) error {
	names := o.Cluster.NFS.Exported()
	if len(names) == 0 && !host.Exists(exportsPath) {
		return nil
	}
	for _, name := range names {
		if err := bindVolume(ctx, o.Cluster.NFS, name); err != nil {
			return fmt.Errorf("the volume %s: %w", name, err)
		}
	}
	if _, err := host.WriteFile(exportsPath, exports(o), 0o644); err != nil {
		return err
	}
	if err := host.Systemctl(ctx, "start", "nfs-server.service"); err != nil {
		return err
	}
	// The unit's own reload hides a failure.
	if err := host.Run(ctx, "exportfs", "-ra"); err != nil { //nolint:misspell // It is the program's name.
		return err
	}
	bound, err := os.ReadDir(nfsRoot)
	for _, entry := range bound {
		if !slices.Contains(names, entry.Name()) {
			err = errors.Join(err, unbind(ctx, filepath.Join(nfsRoot, entry.Name())))
		}
	}
	if err == nil && len(names) == 0 {
		err = os.Remove(exportsPath)
	}
	return err
}

func bindVolume(ctx context.Context, n manifests.NFSStorage, name string) error {
	folder, point := filepath.Join(n.Directory, name), filepath.Join(nfsRoot, name)
	if err := os.MkdirAll(n.Directory, 0o700); err != nil {
		return err
	}
	// Pods write as any user, and root as nobody. Later the mode is the user's to narrow.
	err := os.Mkdir(folder, 0o700)
	if err == nil {
		err = os.Chmod(folder, 0o777)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	want, err := os.Stat(folder)
	if err != nil {
		return err
	}
	if got, err := os.Stat(point); err == nil && os.SameFile(got, want) {
		return nil
	}
	if err := errors.Join(unbind(ctx, point), os.MkdirAll(point, 0o755)); err != nil {
		return err
	}
	return host.Run(ctx, "mount", "--bind", folder, point)
}

// unbind relies on the kernel's refusal to remove a mount point, or a folder that holds anything.
func unbind(ctx context.Context, point string) error {
	if err := os.Remove(point); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := host.Run(ctx, "umount", "--lazy", point); err != nil {
		return err
	}
	return os.Remove(point)
}
