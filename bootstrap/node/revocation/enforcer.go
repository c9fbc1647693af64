package revocation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	task = "refusing revoked certificates"
	// reloadWait is far more than the API server needs to notice its file.
	reloadWait = 10 * time.Second
)

// Enforcer gives the API server all revocations that the control plane has heard of, and reports once they hold.
type Enforcer struct {
	Status  *control.Status
	Desired control.Input[protocol.DesiredState]
	Shared  control.Input[protocol.Revocations]
	Serving control.Input[bool]
	// Own receives the list that is on the disk.
	Own *control.Value[protocol.Revocations]

	// Connect must reach this machine's own API server.
	Connect func() (*kube.Client, error)
}

// Prepare comes before the kubelet. It moves an API server that an older image set up to Kiln's authorization file.
func (e Enforcer) Prepare(ctx context.Context) {
	// A failure must not keep the API server from starting. Run shows it.
	if err := e.prepare(ctx); err != nil {
		slog.Warn(task + ": " + err.Error())
	}
}

func (e Enforcer) prepare(ctx context.Context) error {
	base, path := kubeadm.Authorizers(e.Desired.Get()), kubeadm.ManifestPath(osimage.APIServer)
	if base != nil {
		if _, err := host.WriteFile(kubeadm.AuthorizersPath, base, 0o600); err != nil {
			return err
		}
	}
	if _, err := e.learn(); err != nil || base == nil {
		return err
	}
	old, err := os.ReadFile(path)
	changed := kubeadm.WithAuthorization(old)
	if err != nil || bytes.Equal(changed, old) {
		return err
	}
	if changed, err = health.Mark(changed, "authorization"); err == nil {
		_, err = host.WriteFile(path, changed, 0o600)
	}
	if err != nil {
		return err
	}
	// Going back to the old image would not undo this.
	go func() {
		fatal, exits := errors.AsType[health.Fatal](health.StaticPod(ctx, osimage.APIServer, path, false))
		if exits && strings.Contains(strings.ToLower(fatal.Cause), "authoriz") {
			_, err := host.WriteFile(path, old, 0o600)
			e.Status.Outcome("moving to an authorization file", health.Undone(osimage.APIServer, fatal, err))
		}
	}()
	return nil
}

func (e Enforcer) learn() (state, error) {
	s, err := update(func(s *state) {
		s.merge(new(e.Shared.Get()), time.Now())
		s.merge(e.Desired.Get().Revocations, time.Now())
	})
	if err == nil {
		e.Own.Set(s.Revocations)
	}
	return s, err
}

// Run implements control.Controller.
func (e Enforcer) Run(ctx context.Context) {
	var seen string
	control.Repeat(ctx, func() (time.Duration, error) {
		now := time.Now()
		s, err := e.learn()
		if r := compile(s.Revocations, now); err == nil && e.Serving.Get() {
			if r.probe != "" && r.probe != seen {
				err = e.awaitReload(ctx, r.probe)
			}
			if err == nil && r.latest.After(s.Closed) {
				err = closeConnections(ctx, r.latest)
			}
			if err == nil {
				seen = r.probe
				e.Status.Report.Update(func(r *protocol.Report) { r.Revocations.Enforced = s.Revision })
			}
		} else {
			seen = ""
		}
		e.Status.Outcome(task, err)
		next := control.Resync
		for _, x := range s.List {
			if !x.InForce(now) {
				next = min(next, time.Until(x.At))
			}
		}
		return next, err
	}, e.Desired, e.Shared, e.Serving)
}

func (e Enforcer) awaitReload(ctx context.Context, probe string) error {
	api, err := e.Connect()
	if err != nil {
		return err
	}
	defer api.Close()
	for deadline := time.Now().Add(reloadWait); time.Now().Before(deadline); {
		if denied, err := denies(ctx, api, probe); denied || err != nil {
			return err
		}
		control.Sleep(ctx, 100*time.Millisecond)
	}
	return fmt.Errorf("the API server does not follow %s; if a patch sets its authorization, or a file outside cluster.apiServer.files, move that there", kubeadm.AuthorizationPath)
}

func denies(ctx context.Context, api *kube.Client, group string) (bool, error) {
	var review struct {
		Spec struct {
			Groups     []string          `json:"groups"`
			Attributes map[string]string `json:"nonResourceAttributes"`
		} `json:"spec"`
		Status struct {
			Denied bool   `json:"denied"`
			Reason string `json:"reason"`
		} `json:"status,omitzero"`
	}
	review.Spec.Groups, review.Spec.Attributes = []string{group}, map[string]string{"verb": "get", "path": "/"}
	review, err := kube.Create(ctx, api, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
	// A user's own webhook may deny a stranger too.
	return review.Status.Denied && strings.Contains(review.Status.Reason, reason), err
}

// closeConnections ends the watches and sessions that were authorized before. Nothing outside
// the API server knows whose a connection is, so all clients on other machines reconnect.
func closeConnections(ctx context.Context, latest time.Time) error {
	if err := host.Run(ctx, "ss", "--kill", "--tcp", "--numeric", "state", "connected", "exclude", "time-wait",
		fmt.Sprintf("sport = :%d and not dst 127.0.0.1 and not dst [::1]", protocol.APIPort)); err != nil {
		return fmt.Errorf("closing the API server's connections: %w", err)
	}
	slog.Info("closed the API server's connections after a revocation")
	_, err := update(func(s *state) { s.Closed = latest })
	return err
}
