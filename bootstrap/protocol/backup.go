package protocol

import "time"

// The routes of a backup and a restore. The snapshot passes through the
// rendezvous' memory a Piece at a time, since nobody can dial a node.
const (
	// These need the certificate of the operator who holds the server's keys or, if the rendezvous is hosted, of any.
	RouteBackup     = "/v1/operator/backup"
	RouteBackupRead = "/v1/operator/backup/read"

	// RouteSnapshotPut takes the pieces that DesiredState.Snapshot asks for.
	RouteSnapshotPut = "/v1/node/snapshot/put"
	// RouteSnapshotGet gives the pieces of DesiredState.Restore.
	RouteSnapshotGet = "/v1/node/snapshot/get"
)

// HealthRestoring means that a backup waits for a fresh control plane to bring it back.
const HealthRestoring Health = "restoring"

// PieceSize is that of every piece of a snapshot but the last.
const PieceSize = 1 << 20

// BackupRequest asks for a Backup, in place of any that is under way.
type BackupRequest struct {
	DryRun bool `json:"dryRun,omitempty"`
}

// Backup is the rendezvous' share of one.
type Backup struct {
	// ID names the snapshot, which Node is taking.
	ID         string `json:"id,omitempty"`
	Node       string `json:"node"`
	Cluster    string `json:"cluster"`
	Kubernetes string `json:"kubernetes"`
	// Records are the store's, unsealed.
	Records map[string][]byte `json:"records,omitempty"`
	// Keys are a server's export, from a hosted rendezvous.
	Keys []byte `json:"keys,omitempty"`
}

// Piece is part of a snapshot of etcd. One with only ID and Offset asks for it.
type Piece struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset"`
	// Size is that of the whole snapshot.
	Size int64 `json:"size,omitempty"`
	// Data is empty in an answer when the piece has yet to come.
	Data []byte `json:"data,omitempty"`
	// Error says why the node has no snapshot to send.
	Error string `json:"error,omitempty"`
}

// Restore is the snapshot that a cluster must start from.
type Restore struct {
	// ID is the snapshot's checksum, in hex.
	ID    string    `json:"id"`
	Size  int64     `json:"size"`
	Taken time.Time `json:"taken"`
	// Token sets the new etcd apart from every earlier one.
	Token string `json:"token"`
	// Lost names the control planes and etcd machines that are no more.
	Lost []string `json:"lost,omitempty"`
}
