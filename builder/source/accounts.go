package source

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/builder/internal/rootfs"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
)

// pinAccounts adds the ids of the accounts that listed packages ask for. Only for those does it fetch any package.
func pinAccounts(ctx context.Context, f Fetchers, in Inputs, was lock.File) (lock.Accounts, error) {
	if !rootfs.ListsPackages(in.Layers, in.Image) {
		return was.Accounts, nil
	}
	pins, err := debian.Select(in.Lock.Packages[in.Arch], rootfs.Request(in.Layers, in.Image, in.Arch))
	if err != nil {
		return lock.Accounts{}, err
	}
	var earlier []lock.Package
	if was.Version < lock.VersionWithAccounts {
		earlier = was.Packages[in.Arch]
	}
	key := fmt.Sprintf("accounts %s %x %#v", f.Identity, in.Layers.Digest(), []any{pins, earlier, was.Accounts, in.Image.Packages, in.Image.Files})
	return cache.Memo(ctx, f.Cache, key, func() (lock.Accounts, error) {
		archive := f.debian(in.Arch)
		archive.Count = f.Progress.Count
		packages, err := archive.Unpack(ctx, pins)
		if err != nil {
			return lock.Accounts{}, err
		}
		return rootfs.PinAccounts(rootfs.Input{Image: in.Image, Arch: in.Arch, Layers: in.Layers, Packages: packages, Accounts: was.Accounts}, earlier)
	})
}
