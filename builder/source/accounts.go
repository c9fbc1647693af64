package source

import (
	"context"
	"fmt"
	"maps"

	"github.com/kiln/kiln/builder/internal/rootfs"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
)

// pinAccounts adds the ids of the accounts that listed packages ask for. Only for those does it fetch any package.
func pinAccounts(ctx context.Context, f Fetchers, in Inputs, was lock.File) (lock.Accounts, error) {
	if !rootfs.ListsPackages(in.Layers, in.Image) {
		return withoutCustomary(was.Accounts)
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

// withoutCustomary drops the ids of built-in layers, which an account would get again and no other would.
func withoutCustomary(a lock.Accounts) (lock.Accounts, error) {
	if a.IsZero() {
		return a, nil
	}
	customary, err := layers.CustomaryIDs()
	for _, ids := range []*map[string]uint32{&a.Users, &a.Groups} {
		*ids = maps.Clone(*ids)
		maps.DeleteFunc(*ids, func(name string, id uint32) bool { return customary[name] == id })
	}
	return a, err
}
