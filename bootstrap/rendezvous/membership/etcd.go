package membership

import (
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// NoteAbilities takes from a report what the node's Kiln can do, and how its member of etcd stands.
func (r *Roster) NoteAbilities(n *Node, report protocol.Report) {
	if n.Level != report.Level {
		n.Level = report.Level
		r.Save(n)
	}
	was, is := n.Etcd, report.Etcd
	if !r.Votes(n) {
		is = protocol.EtcdMember{}
	}
	// The sizes move all the time, and wake nobody.
	if n.Etcd = is; was.Leader != is.Leader || was.Error != is.Error || !slices.Equal(was.Alarms, is.Alarms) {
		r.journal.StatusChanged()
	}
}

// EtcdOf is nil for a machine without a member, and empty for one that says nothing of it.
func (r *Roster) EtcdOf(n *Node) *protocol.EtcdMember {
	switch {
	case !r.Votes(n):
		return nil
	case !n.Answers():
		return &protocol.EtcdMember{}
	}
	return new(n.Etcd)
}

// EtcdFull reports whether etcd refuses writes for want of space.
func (r *Roster) EtcdFull() bool {
	return slices.ContainsFunc(r.infra, func(n *Node) bool { return n.Live() && n.Etcd.Full() })
}
