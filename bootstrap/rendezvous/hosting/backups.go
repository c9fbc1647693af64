package hosting

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// backupRetry is how soon a backup that failed is tried again.
const backupRetry = time.Minute

type storedBackups struct {
	protocol.BackupStatus

	// Since is when the cluster first had a schedule.
	Since time.Time `json:"since,omitzero"`
}

// schedule is learnt again after a restart, which ends any backup.
type schedule struct {
	// writer is the key of the control plane that has the job, or last had it. It last said so at heard.
	writer       string
	heard, retry time.Time
}

func (h *Hosting) backupSettings() manifests.Backup { return h.roster.Spec().Manifest.Cluster.Backup }

// Backup takes n's word on its last job, and gives it the next if that is due. possible says that a snapshot could be had now.
func (h *Hosting) Backup(now time.Time, n *membership.Node, r protocol.BackupReport, possible bool) *protocol.BackupJob {
	settings, s, b := h.backupSettings(), &h.backups, &h.stored.Backup
	switch {
	case r.Busy:
		s.writer, s.heard = n.Key, now
	case r != protocol.BackupReport{}:
		if b.Failure = ""; r.Failure != "" {
			b.Failure = n.Name + ": " + r.Failure
		}
		if r.Name != "" {
			b.Last, b.Name, b.Overdue = now, r.Name, false
			h.journal.Note("scheduled-backup", n.Name, "%s", r.Name)
		}
		s.writer, s.heard, s.retry = n.Key, time.Time{}, now.Add(min(backupRetry, settings.Interval()/2))
		h.save()
	}
	wait := s.retry
	if b.Failure != "" && s.writer == n.Key {
		wait = wait.Add(patience) // Another control plane may have better luck.
	}
	// A clock that has gone back must not put the next one off.
	due := b.Last.After(now.Add(time.Minute)) || now.Sub(b.Last) >= settings.Interval()
	if !settings.On() || !due || !possible || now.Before(wait) || now.Sub(s.heard) < patience || !n.ControlPlane() || leaving(n) {
		return nil
	}
	s.writer, s.heard = n.Key, now
	m := h.roster.Spec().Manifest
	secrets := manifests.Manifest{Cluster: manifests.Cluster{Backup: settings}, Secrets: m.Secrets}.SecretsFor(true)
	proxy := protocol.DesiredState{Cluster: m.Cluster, Secrets: m.Secrets, Machine: manifests.Machine{Name: n.Name, IP: n.Address}}.ProxyEnvironment()
	return &protocol.BackupJob{Backup: settings, Cluster: m.Name, Secrets: secrets, Proxy: proxy}
}

func (h *Hosting) tickBackups(now time.Time, formed bool) {
	settings, b := h.backupSettings(), h.stored.Backup
	if !settings.On() || !formed {
		b.Since = time.Time{}
	} else if b.Since.IsZero() {
		b.Since = now
	}
	// The first is due at once, and each has some time to be written.
	due, grace := b.Since, max(min(settings.Interval()/4, time.Hour), backupRetry)
	if next := b.Last.Add(settings.Interval()); next.After(due) {
		due = next
	}
	if b.Overdue = !b.Since.IsZero() && now.Sub(due) > grace; b != h.stored.Backup {
		h.stored.Backup = b
		h.save()
	}
}

func (h *Hosting) backupStatus() *protocol.BackupStatus {
	if !h.backupSettings().On() {
		return nil
	}
	return new(h.stored.Backup.BackupStatus)
}
