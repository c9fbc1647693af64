package addons

import (
	"context"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	leasesPath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	leaseName  = "kiln-addons"
	renewEvery = 10 * time.Second
	// leaseLife is longer than a holder takes to give up: the pause, and a request's time-out.
	leaseLife = time.Minute
)

// lease keeps a control plane from starting while another, which the
// rendezvous has replaced, is still at work.
type lease struct {
	api  *kube.Client
	self string
	now  func() time.Time
	// Another's lease ends when its version has stood still for leaseLife by this machine's clock.
	seen  string
	since time.Time
}

type leaseObject struct {
	header
	Spec struct {
		HolderIdentity string `json:"holderIdentity,omitempty"`
		RenewTime      string `json:"renewTime,omitempty"`
	} `json:"spec"`
}

// take returns a context that ends when the lease is lost.
func (l *lease) take(ctx context.Context) (_ context.Context, release func(), err error) {
	held, err := kube.Get[leaseObject](ctx, l.api, leasesPath+"/"+leaseName)
	if kube.IsNotFound(err) {
		held.Name = leaseName
		held, err = kube.Create(ctx, l.api, leasesPath, held)
	}
	if err != nil {
		return nil, nil, err
	}
	if holder := held.Spec.HolderIdentity; holder != "" && holder != l.self {
		if held.ResourceVersion != l.seen {
			l.seen, l.since = held.ResourceVersion, l.now()
		}
		if l.now().Sub(l.since) < leaseLife {
			return nil, nil, fmt.Errorf("waiting while %s applies them", holder)
		}
	}
	// The API refuses this if another has written since.
	write := func(holder string) (err error) {
		held.Spec.HolderIdentity, held.Spec.RenewTime = holder, l.now().UTC().Format("2006-01-02T15:04:05.000000Z")
		held, err = kube.Update(context.WithoutCancel(ctx), l.api, leasesPath+"/"+leaseName, held)
		return err
	}
	if err := write(l.self); err != nil {
		return nil, nil, err
	}
	holding, cancel := context.WithCancelCause(ctx)
	released, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-released:
				_ = write("") // Otherwise it runs out.
				return
			case <-time.After(renewEvery):
				if err := write(l.self); err != nil {
					cancel(fmt.Errorf("the lease was lost: %w", err))
					return
				}
			}
		}
	}()
	return holding, func() { cancel(nil); close(released); <-ended }, nil
}
