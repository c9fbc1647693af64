package osimage

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/google/uuid"
)

// GUID holds its bytes in the order of its text form.
type GUID [16]byte

func (g GUID) String() string { return uuid.UUID(g).String() }

// EFI converts between that order and the one in UEFI's structures.
func (g GUID) EFI() GUID {
	slices.Reverse(g[:4])
	slices.Reverse(g[4:6])
	slices.Reverse(g[6:8])
	return g
}

// MustGUID parses a constant, and panics if it is no GUID.
func MustGUID(s string) GUID { return GUID(uuid.MustParse(s)) }

// Partition types, from the Discoverable Partitions Specification.
var (
	TypeESP = MustGUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b")
	// TypeState is plain Linux data, since the partition holds more than /var.
	TypeState = MustGUID("0fc63daf-8483-4772-8e79-3d69d8477de4")
)

// SlotTypes returns the types of a slot's two partitions for amd64 or arm64.
func SlotTypes(arch string) (root, verity GUID) {
	if arch == "arm64" {
		return MustGUID("b921b045-1df0-41c3-af44-4c6f280d3fae"), MustGUID("df3300ce-d69f-4c92-978c-9bfb0f38d820")
	}
	return MustGUID("4f68bce3-e8cd-4db1-96e7-fbcaf984b709"), MustGUID("2c7357ed-ebd2-46d9-aec1-23d437ec2bf5")
}

// RootHash is the top of a root's dm-verity tree, and so the root's identity.
type RootHash [sha256.Size]byte

func (h RootHash) String() string { return hex.EncodeToString(h[:]) }

// RootGUID is the GUID of the partition that holds this root.
func (h RootHash) RootGUID() GUID { return GUID(h[:16]) }

// VerityGUID is the GUID of the partition that holds this root's hash tree.
func (h RootHash) VerityGUID() GUID { return GUID(h[16:]) }

// Derive returns a well-formed GUID that depends only on the hash and the purpose.
func (h RootHash) Derive(purpose string) GUID {
	sum := sha256.Sum256(append(h[:], purpose...))
	sum[6] = sum[6]&0x0f | 0x40
	sum[8] = sum[8]&0x3f | 0x80
	return GUID(sum[:16])
}
