package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const (
	// longestGrace is Kubernetes' default. A pod that needs more must be drained.
	longestGrace = 30 * time.Second
	// serverGrace is for the API server and etcd. They finish their requests at
	// once, and would then wait for watches that never end.
	serverGrace = 3 * time.Second
)

type container struct {
	ID          string            `json:"id"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// wave puts a container before those that it may need while it ends.
func (c container) wave() (wave int, grace time.Duration) {
	if c.Labels["io.kubernetes.pod.namespace"] == "kube-system" {
		switch c.Labels["io.kubernetes.container.name"] {
		case "kube-apiserver":
			return 1, serverGrace
		case "etcd":
			return 2, serverGrace
		}
	}
	if seconds, err := strconv.Atoi(c.Annotations["io.kubernetes.pod.terminationGracePeriod"]); err == nil {
		return 0, min(time.Duration(seconds)*time.Second, longestGrace)
	}
	return 0, longestGrace
}

// Shutdown ends all containers, for a machine that is going down. The kubelet must have stopped.
func Shutdown(ctx context.Context) error {
	var err error
	if host.Systemctl(ctx, "is-active", unit) == nil {
		err = stopContainers(ctx)
	}
	// What containerd could not stop, systemd would wait 90 seconds for.
	for began := time.Now(); signal("cgroup", ":/kubepods", unix.SIGTERM) > 0 && time.Since(began) < serverGrace; {
		time.Sleep(200 * time.Millisecond)
	}
	signal("cgroup", ":/kubepods", unix.SIGKILL)
	// The sandboxes' networks are left alone: a plugin may need a cluster to undo them.
	signal("comm", "containerd-shim", unix.SIGKILL)
	return err
}

func stopContainers(ctx context.Context) error {
	out, err := host.Command{Args: []string{"crictl", "--timeout", "10s", "ps", "--output", "json"}}.Output(ctx)
	if err != nil {
		return err
	}
	var list struct {
		Containers []container `json:"containers"`
	}
	if err := json.Unmarshal(out, &list); err != nil {
		return err
	}
	errs := make([]error, len(list.Containers))
	for wave := range 3 {
		var stopping sync.WaitGroup
		for i, c := range list.Containers {
			if own, grace := c.wave(); own == wave {
				stopping.Go(func() {
					errs[i] = host.Run(ctx, "crictl", "--timeout", "10s", "stop", "--timeout", strconv.Itoa(int(grace.Seconds())), c.ID)
				})
			}
		}
		stopping.Wait()
	}
	return errors.Join(errs...)
}

// signal reaches the processes that have some text in one of their files in /proc, and counts them.
func signal(file, text string, s unix.Signal) (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file) // The pattern is valid.
	for _, path := range paths {
		// A process may have ended meanwhile.
		if found, _ := os.ReadFile(path); strings.Contains(string(found), text) {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil && unix.Kill(pid, s) == nil {
				count++
			}
		}
	}
	return count
}
