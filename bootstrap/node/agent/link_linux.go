package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	// ticketPatience is how long user-data may take before its absence is a failure.
	ticketPatience = 5 * time.Minute
	// clockSlack is far inside the five minutes by which certificates are backdated.
	clockSlack = 10 * time.Second
)

var errNotEnrolled = errors.New("the rendezvous has not admitted this machine yet")

// talk keeps the node enrolled, its orders fresh and its report delivered.
func (a *agent) talk(ctx context.Context) {
	ticket, err := a.awaitTicket(ctx)
	if err != nil {
		return
	}
	if _, err := a.address.await(ctx, netip.Addr.IsValid); err != nil {
		return
	}
	go a.sendReports(ctx)

	enrol := a.memory.get().Identity.Certificate == ""
	for ctx.Err() == nil {
		_ = a.until(ctx, "reaching the rendezvous", func(ctx context.Context) (err error) {
			defer func() { a.heed(err) }()
			if enrol {
				if err := a.enrol(ctx, ticket); err != nil {
					return err
				}
			}
			err = a.poll(ctx, ticket)
			enrol = protocol.CodeOf(err) == protocol.CodeEnrolAgain
			return err
		})
	}
}

func (a *agent) awaitTicket(ctx context.Context) (ticket protocol.Ticket, err error) {
	for start := time.Now(); time.Since(start) < ticketPatience; {
		if ticket, err = a.takeUserData(ctx); !errors.Is(err, errNoTicket) || !sleep(ctx, firstPause) {
			break
		}
	}
	err = a.until(ctx, "reading user-data", func(ctx context.Context) error {
		ticket, err = a.takeUserData(ctx)
		return err
	})
	return ticket, err
}

func (a *agent) enrol(ctx context.Context, t protocol.Ticket) error {
	err := a.identify(ctx, t)
	if err == nil {
		a.rendezvous.Store(nil)
	}
	return err
}

// identify gets a new certificate for the node's key.
func (a *agent) identify(ctx context.Context, t protocol.Ticket) error {
	c, err := dial(t, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	csr, err := pki.NewCSR(a.key)
	if err != nil {
		return err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	identity, err := c.Enrol(ctx, protocol.Enrolment{
		Credential: t.Credential, Name: t.Name, Hostname: hostname,
		Address: a.address.get(), Kubernetes: a.image.Kubernetes, CSR: csr, Fence: a.memory.get().committed(),
	})
	if err != nil {
		return err
	}
	a.setClock(time.Until(identity.Time))
	if err := a.memory.remember(func(f *facts) { f.Identity.Certificate = identity.Certificate }); err != nil {
		return err
	}
	slog.Info("enrolled as " + identity.Name + " in cluster " + t.Cluster)
	return nil
}

func (a *agent) poll(ctx context.Context, t protocol.Ticket) error {
	revision := a.orders.get().Revision
	c := a.rendezvous.Load()
	if c == nil {
		certificate, err := a.memory.get().Identity.TLS()
		if err != nil {
			return err
		}
		if c, err = dial(t, certificate); err != nil {
			return err
		}
		a.rendezvous.Store(c)
		revision = ""
	}
	o, err := c.Poll(ctx, revision)
	if err != nil {
		return err
	}
	if time.Until(o.Time).Abs() > clockSlack {
		// The answer may have lain in a buffer while the machine was paused. One
		// that comes at once tells the time.
		asked := time.Now()
		if o, err = c.Poll(ctx, ""); err != nil {
			return err
		}
		if time.Since(asked) < clockSlack/2 {
			a.setClock(time.Until(o.Time))
		}
	} else {
		a.setClock(0)
	}
	o.Time = time.Time{}
	return a.takeOrders(o)
}

func (a *agent) setClock(offset time.Duration) {
	var stepped bool
	var err error
	if offset.Abs() > clockSlack {
		stepped, err = host.StepClock(offset)
	}
	if stepped {
		slog.Info("moved the clock by " + offset.Round(time.Second).String() + " to the rendezvous' time")
	}
	a.outcome("setting the clock", err)
}

// sendReports does not show its failures: the poll shows the same ones, and a
// report of a failed report would be a change to report.
func (a *agent) sendReports(ctx context.Context) {
	wake := make(chan struct{}, 1)
	defer a.report.follow(wake)()
	defer a.orders.follow(wake)()
	for failures := 0; ; {
		o := a.orders.get()
		next := time.Duration(max(o.Heartbeat, 1)) * time.Second
		if err := a.sendReport(ctx, o.WantLog); err == nil {
			failures = 0
		} else {
			next = min(pause(failures), next)
			failures++
		}
		if !doze(ctx, next, wake) {
			return
		}
	}
}

func (a *agent) sendReport(ctx context.Context, withLog bool) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	r := a.report.get()
	if r.Phase == protocol.PhasePreparing && r.Error == "" {
		// A slow disk may take longer over the images than a lease lasts.
		r.Fence = a.orders.get().Fence
	}
	if withLog {
		r.Log = logTail(ctx)
	}
	r.Time = time.Now()
	return c.Report(ctx, r)
}

func logTail(ctx context.Context) string {
	args := []string{"journalctl", "--boot", "--lines", "500", "--no-pager", "--no-hostname", "--output", "short-iso"}
	for _, unit := range []string{"kiln-boot", "kubelet", "containerd", "etcd", "haproxy", "keepalived"} {
		args = append(args, "--unit", unit)
	}
	out, err := host.Command{Args: args}.Output(ctx)
	if err != nil {
		return err.Error()
	}
	text := strings.ToValidUTF8(redact(string(out)), "?")
	if len(text) > protocol.MaxLog {
		_, text, _ = strings.Cut(text[len(text)-protocol.MaxLog:], "\n")
	}
	return text
}

func (a *agent) client() (*client.Client, error) {
	if c := a.rendezvous.Load(); c != nil {
		return c, nil
	}
	return nil, errNotEnrolled
}

func (a *agent) secrets(ctx context.Context, request protocol.SecretsRequest) (map[string]string, error) {
	c, err := a.client()
	if err != nil {
		return nil, err
	}
	secrets, err := c.Secrets(ctx, request)
	return secrets.Files, err
}
