package apply

import (
	"slices"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// accessNotes name the machines on which a key that is taken away, or a port that is closed, stays open for now.
func accessNotes(roster *membership.Roster, keys []change.Key) (notes []string) {
	if !slices.ContainsFunc(keys, func(k change.Key) bool { return k.Access }) {
		return nil
	}
	if old := roster.Select((*membership.Node).Unguarded); old != nil {
		notes = append(notes, "These run an older image, and ignore sshKeys, firewall and cluster.metadataService until kiln upgrade: "+rollout.Names(old)+".")
	}
	if silent := roster.Select(func(n *membership.Node) bool { return n.Silent }); silent != nil {
		notes = append(notes, "These are not reporting, and keep their SSH keys and firewall until they return: "+rollout.Names(silent)+".")
	}
	return notes
}
