package containers

import (
	_ "embed"

	"github.com/kiln/kiln/layers/tree"
)

//go:embed nft.sh
var nftScript []byte

// WrapNft puts a script in front of kube-proxy's nft, which says why.
func WrapNft(tools *tree.Tree) error {
	return tools.Add(tree.Entry{Path: "/usr/local/sbin/nft", Mode: 0o755, Content: tree.Bytes(nftScript)})
}
