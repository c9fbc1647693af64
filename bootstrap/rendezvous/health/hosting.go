package health

import "github.com/kiln/kiln/bootstrap/protocol"

// hosting takes nil for a rendezvous that is not hosted. A backup that has failed is a fault only once it is overdue.
func hosting(h *protocol.HostingStatus) (all []protocol.Problem) {
	if h == nil {
		return nil
	}
	var down []string
	for _, m := range h.Members {
		if !m.Up {
			down = append(down, m.Name)
		}
	}
	if down != nil {
		all = append(all, protocol.Problem{
			Kind: protocol.ProblemRendezvous, Message: "the rendezvous has no working member on " + protocol.SomeOf(down), Remedy: "if that lasts, see kiln node logs " + down[0],
		})
	}
	b := h.Backup
	if b == nil || !b.Overdue && b.Failure == "" {
		return all
	}
	p := protocol.Problem{Kind: protocol.ProblemBackup, Notice: !b.Overdue, Message: "the last backup failed on " + b.Failure, Remedy: "check cluster.backup and its storage"}
	switch {
	case b.Failure == "":
		p.Message, p.Remedy = "a backup is overdue", "see that an API server is ready, and the control planes' logs"
	case b.Overdue:
		p.Message = "a backup is overdue, and " + p.Message
	}
	return append(all, p)
}
