package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// lastRequests is how long a program that has closed its port may go on. An API
// server would serve its watches until the kubelet kills it, half a minute later.
const lastRequests = 3 * time.Second

type criContainer struct {
	ID           string
	PodSandboxID string
	State        string
	Metadata     struct {
		Name    string
		Attempt int
	}
	CreatedAt int64 `json:",string"`
}

// StaticPod waits for the kubelet to run the manifest at path, which has just been
// written. With probed, the container of that name must also pass the pod's own probe.
func StaticPod(ctx context.Context, name, path string, probed bool) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var p pod
	if err := yaml.Unmarshal(text, &p); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	w := podWatch{name: name, mark: p.Metadata.Annotations[markNote], url: p.probeURL(name), start: time.Now(), exited: map[string]bool{}}
	var healthy Probe
	if probed {
		healthy = probeAt(w.url)
	}
	return healthy.run(ctx, w.running)
}

type podWatch struct {
	name, mark, url string
	start           time.Time
	// closed is when the old container was first seen without its port.
	closed time.Time
	exited map[string]bool
}

func (w *podWatch) running(ctx context.Context) error {
	// Containers first, so that each one's pod is in the list.
	containers, errContainers := crictl[struct{ Containers []criContainer }](ctx, "ps", "--all", "--name", "^"+w.name+"$", "--label", "io.kubernetes.pod.namespace=kube-system")
	pods, errPods := crictl[struct {
		Items []struct {
			ID          string
			Annotations map[string]string
		}
	}](ctx, "pods", "--name", "^"+w.name+"-", "--namespace", "kube-system")
	if err := errors.Join(errContainers, errPods); err != nil {
		return err
	}
	current := map[string]bool{}
	for _, p := range pods.Items {
		current[p.ID] = p.Annotations[markNote] == w.mark
	}
	err := errors.New("the kubelet has not started it")
	for _, c := range containers.Containers {
		switch running := c.State == "CONTAINER_RUNNING"; {
		case running && current[c.PodSandboxID]:
			err = nil
		case running:
			w.hasten(ctx, c.ID)
		case c.State == "CONTAINER_EXITED" && current[c.PodSandboxID] && c.CreatedAt > w.start.UnixNano():
			// Once may be for want of another program that is starting too.
			if w.exited[c.ID] = true; len(w.exited) > 1 {
				return Exited(containerLog(ctx, c.ID))
			}
		}
	}
	return err
}

func (w *podWatch) hasten(ctx context.Context, id string) {
	u, err := url.Parse(w.url)
	// etcd has no such habit, and should close its files in peace.
	if err != nil || w.name != "kube-apiserver" {
		return
	}
	conn, err := net.DialTimeout("tcp", u.Host, time.Second)
	switch {
	case err == nil:
		conn.Close()
	case !errors.Is(err, syscall.ECONNREFUSED):
	case w.closed.IsZero():
		w.closed = time.Now()
	case time.Since(w.closed) >= lastRequests:
		_ = host.Run(ctx, "crictl", "stop", "--timeout", "0", id) // The kubelet will, otherwise.
	}
}

func crictl[T any](ctx context.Context, args ...string) (v T, err error) {
	out, err := host.Command{Args: append(append([]string{"crictl"}, args...), "--output", "json")}.Output(ctx)
	if err == nil {
		err = json.Unmarshal(out, &v)
	}
	return v, err
}

// containerLog reads the file itself, in which both streams are in order.
func containerLog(ctx context.Context, id string) string {
	out, err := host.Command{Args: []string{"crictl", "inspect", "--output", "go-template", "--template", "{{.status.logPath}}", id}}.Output(ctx)
	if err == nil {
		out, err = os.ReadFile(strings.TrimSpace(string(out)))
	}
	if err != nil {
		return err.Error()
	}
	var log strings.Builder
	for line := range strings.Lines(string(out)) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			log.WriteString(fields[3])
		}
	}
	return log.String()
}
