package vitals

import (
	"time"

	"github.com/kiln/kiln/bootstrap/node/health"
)

// proven is how long a unit must have run under a new image, and provenAgain how long once it has crashed there.
const (
	proven      = 10 * time.Second
	provenAgain = 30 * time.Second
)

// objection says why one of the units, which all ran under the old image, keeps the new one on trial.
// A unit that the new image has dropped, masked or not started is no objection.
func objection(units []health.Program, uptime time.Duration, lastError func(health.Program) string) (why string) {
	for _, u := range units {
		switch ran := uptime - u.Began; {
		case u.State == health.Failed:
			return u.Name + " ran before the upgrade, and has failed: " + lastError(u)
		case u.Restarts > 0 && (u.Starting || u.State == health.Running && ran < provenAgain):
			return u.Name + " ran before the upgrade, and crashes: " + lastError(u)
		case u.Starting:
			why = u.Name + " ran before the upgrade, and has yet to start"
		case why == "" && u.State == health.Running && ran < proven:
			why = "its units have only just started"
		}
	}
	return why
}
