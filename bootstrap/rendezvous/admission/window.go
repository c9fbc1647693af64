package admission

import "time"

// openFor is how long a place that brings the cluster's keys can be taken without approval, once the
// cluster has formed or been restored, or a count has risen. After that, leaked user-data is not enough.
const openFor = time.Hour

func (a *Admission) keepWindow(now time.Time) {
	seats := a.roster.Spec().KeyHolders
	if !a.election.Formed() || seats == a.stored.Seats {
		return
	}
	if seats > a.stored.Seats {
		a.stored.OpenUntil = now.Add(openFor)
	}
	a.stored.Seats = seats
	a.journal.SaveCluster()
}

func (a *Admission) closed(now time.Time) bool {
	return a.roster.Spec().KeyHolders <= a.stored.Seats && !now.Before(a.stored.OpenUntil)
}
