//go:build cluster && linux

package health

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

const (
	mendedPlane  = "control-plane-1"
	mendedWorker = "worker-1"
	mendingTime  = 50 * time.Second
)

// mending is a lab whose nodes' disks the test reaches from outside.
type mending struct {
	*harness.Project
	t   *testing.T
	api *kube.Client
}

func upMending(t *testing.T, manifest string, flags ...string) mending {
	p := harness.New(t, manifest)
	p.Up(append(flags, "--timeout", "3m")...)
	return mending{p, t, p.API()}
}

func (m mending) step(name string, run func(mending)) bool {
	return m.t.Run(name, func(t *testing.T) { run(mending{m.For(t), t, m.api}) })
}

// soon looks more often than harness.Eventually, since there are many waits.
func (m mending) soon(what string, try func() error) {
	m.t.Helper()
	for deadline := time.Now().Add(mendingTime); ; time.Sleep(150 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			m.t.Fatalf("waited %s for %s: %v", mendingTime, what, err)
		}
	}
}

func (m mending) power(verb supervisor.Verb, names ...string) {
	m.t.Helper()
	_, err := supervisor.Do(m.t.Context(), m.Lab(), supervisor.Request{Verb: verb, Names: names})
	harness.Must(m.t, err)
}

func (m mending) disk(node, path string) string {
	return filepath.Join(m.Lab().Home(node), "state", path)
}

func (m mending) console(node string) string {
	return string(must.Get(os.ReadFile(m.Lab().ConsolePath(node))))
}

func (m mending) kubectl(stdin string, args ...string) {
	m.t.Helper()
	l := m.Lab()
	cmd := exec.CommandContext(m.t.Context(), l.KubectlPath(), append([]string{"--kubeconfig", l.KubeconfigPath()}, args...)...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + m.Dir}, strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("kubectl %s: %v\n%s", args, err, out)
	}
}

// pod makes one that sleeps. The last two are further keys of its container and its spec, in YAML's flow style.
func (m mending) pod(name, node, image, container, spec string) {
	m.t.Helper()
	m.kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: %s, terminationGracePeriodSeconds: 0, `+
		`containers: [{name: it, image: %q, command: [sleep, "9999"], %s}], %s}}`, name, node, image, container, spec), "create", "-f", "-")
}

// podState is "running" for a container that has started since then, and otherwise why it waits.
func (m mending) podState(name string, since time.Time) (string, error) {
	pod, err := kube.Get[struct {
		Status struct {
			ContainerStatuses []struct {
				State struct {
					Running struct{ StartedAt time.Time }
					Waiting struct{ Reason, Message string }
				}
			}
		}
	}](m.t.Context(), m.api, "/api/v1/namespaces/default/pods/"+name)
	if len(pod.Status.ContainerStatuses) == 0 {
		return "", err
	}
	state := pod.Status.ContainerStatuses[0].State
	if state.Running.StartedAt.After(since) {
		return "running", nil
	}
	return state.Waiting.Reason + " " + state.Waiting.Message, nil
}

func (m mending) awaitPod(name, want string, since time.Time) {
	m.t.Helper()
	m.soon("the pod "+name+" to be "+want, func() error {
		if state, err := m.podState(name, since); !strings.HasPrefix(state, want) {
			return fmt.Errorf("it is %q (%v)", state, err) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

// newImage is the baked busybox with a layer that no node has.
func (m mending) newImage() v1.Image {
	archive := m.Exec(mendedWorker, "ctr", "-n", "k8s.io", "images", "export", "--local", "-", osimage.ProbeRef)
	base := must.Get(tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(archive)), nil }, nil))
	return must.Get(mutate.AppendLayers(base, must.Get(random.Layer(64, types.DockerLayer))))
}

func (m mending) load(ref string) {
	var archive bytes.Buffer
	must.Do(tarball.Write(must.Get(name.ParseReference(ref)), m.newImage(), &archive))
	must.Do(os.WriteFile(m.Path("image.tar"), archive.Bytes(), 0o644))
	m.Run("lab", "load", "image.tar")
}

func (m mending) statusSays(parts ...string) {
	m.t.Helper()
	m.soon(fmt.Sprintf("kiln status to say %q", parts), func() error {
		// The table may wrap its lines.
		said := strings.Join(strings.Fields(m.Try("status").Stdout), " ")
		for _, part := range parts {
			if !strings.Contains(said, part) {
				return fmt.Errorf("it says %s", said)
			}
		}
		return nil
	})
}
