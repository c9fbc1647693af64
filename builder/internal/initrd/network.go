package initrd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// publicCAs is where Go looks first.
const publicCAs = "/etc/ssl/certs/ca-certificates.crt"

// otherCards are outside the kernel's folder of Ethernet drivers: those of hypervisors, and on USB.
var otherCards = []string{
	"virtio_net", "hv_netvsc", "xen_netfront", "vmxnet3",
	"r8152", "ax88179_178a", "asix", "cdc_ether", "cdc_ncm",
}

// Network returns what an installer adds to the initrd so as to reach a registry:
// the drivers of wired network cards, and the CAs that the root trusts.
func Network(ctx context.Context, root *tree.Tree, c *cache.Cache) (tree.Content, error) {
	entries, err := networkContents(root)
	if err != nil {
		return tree.Content{}, fmt.Errorf("making the installer's initrd: %w", err)
	}
	return store(ctx, c, entries)
}

func networkContents(root *tree.Tree) ([]tree.Entry, error) {
	modules, err := readCatalogue(root)
	if err != nil {
		return nil, err
	}
	cards := slices.DeleteFunc(slices.Sorted(maps.Keys(modules.byName)), func(name string) bool {
		m := modules.byName[name]
		return !strings.Contains(m.path, "/drivers/net/ethernet/") || !slices.ContainsFunc(m.aliases, func(a string) bool { return !notDevice(a) })
	})
	base := modules.gather(required, wanted)
	drivers := slices.DeleteFunc(modules.gather(otherCards, cards), func(d osimage.Driver) bool {
		return slices.ContainsFunc(base, func(b osimage.Driver) bool { return b.Name == d.Name })
	})
	var entries []tree.Entry
	if trusted, ok := root.Follow(publicCAs); ok {
		entries = append(entries, tree.Entry{Path: publicCAs, Mode: 0o644, Content: trusted.Content})
	}
	return modules.lay(osimage.NetworkDriversPath, drivers, entries...)
}
