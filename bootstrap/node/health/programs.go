package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// The states of a Program that callers act on.
const (
	Running = "running"
	Failed  = "failed"
	// Stopped is systemd's word for a unit that nothing has started, or that was stopped.
	Stopped = "dead"
	Masked  = "masked"
	// Ended is a container that does not run, though its pod waits for it.
	Ended = "ended"
)

// Program is a unit, or a container of a static pod or of one that Kiln has put into the cluster.
type Program struct {
	Name, State string
	// Restarts counts those after a crash. An operator's restart sets it to zero.
	Restarts int
	// Starting is true for a unit that is on its way up, or waits for its turn.
	Starting bool
	// Began is when a unit became active, on the monotonic clock.
	Began time.Duration
	// Exit says how a unit's last run failed.
	Exit string
	// Container is the ID of a container's last run that has ended, or else of its present one. It is empty for a unit.
	Container string
	// Addon is true for the container of a pod that is not static.
	Addon bool
}

// ListUnits names the services, sockets, mounts and the like that are in one of systemd's states.
func ListUnits(ctx context.Context, states ...string) (names []string, err error) {
	out, err := host.Command{Args: []string{
		"systemctl", "list-units", "--plain", "--full", "--no-legend", "--type", "service,socket,mount,automount,swap,timer,path", "--state", strings.Join(states, ","),
	}}.Output(ctx)
	for line := range strings.Lines(string(out)) {
		if fields := strings.Fields(line); len(fields) > 0 {
			names = append(names, fields[0])
		}
	}
	return names, err
}

// Units describes units, whether they exist or not.
func Units(ctx context.Context, names []string) ([]Program, error) {
	if len(names) == 0 {
		return nil, nil
	}
	out, err := host.Command{Args: append([]string{
		"systemctl", "show", "--property", "Id,LoadState,ActiveState,SubState,Job,NRestarts,Result,ExecMainStatus,ActiveEnterTimestampMonotonic", "--",
	}, names...)}.Output(ctx)
	return parseUnits(string(out)), err
}

func parseUnits(text string) (units []Program) {
	for block := range strings.SplitSeq(text, "\n\n") {
		property := map[string]string{}
		for line := range strings.Lines(block) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			property[key] = value
		}
		u := Program{Name: property["Id"], State: property["SubState"], Starting: property["ActiveState"] == "activating" || property["Job"] != ""}
		u.Restarts, _ = strconv.Atoi(property["NRestarts"]) // Only a service has it.
		began, _ := strconv.ParseInt(property["ActiveEnterTimestampMonotonic"], 10, 64)
		u.Began = time.Duration(began) * time.Microsecond
		switch result := property["Result"]; result {
		case "success":
		case "exit-code":
			u.Exit = "exit status " + cmp.Or(property["ExecMainStatus"], "unknown")
		default:
			u.Exit = result
		}
		if u.State == Stopped && property["LoadState"] == Masked {
			u.State = Masked
		}
		if u.Name != "" {
			units = append(units, u)
		}
	}
	return units
}

type criPod struct {
	ID          string
	Metadata    struct{ Name, Namespace string }
	Labels      map[string]string
	Annotations map[string]string
}

func (p criPod) isStatic() bool { return p.Annotations["kubernetes.io/config.source"] == "file" }

// isAddon is true of kubeadm's add-ons and Kiln's built-in ones. Users have pods in kube-system too.
func (p criPod) isAddon() bool {
	name := p.Labels["app.kubernetes.io/name"]
	if p.Metadata.Namespace == "metallb-system" {
		return name == "load-balancer"
	}
	return !p.isStatic() && p.Metadata.Namespace == "kube-system" && (slices.Contains([]string{"kube-proxy", "kube-dns"}, p.Labels["k8s-app"]) ||
		slices.Contains([]string{"metrics-server", "local-volumes"}, name))
}

// SystemPods describes the containers of static pods, kube-proxy, CoreDNS and the built-in add-ons. Each is named POD/CONTAINER.
func SystemPods(ctx context.Context) ([]Program, error) {
	containers, errContainers := crictl[struct{ Containers []criContainer }](ctx, "ps", "--all")
	pods, errPods := crictl[struct{ Items []criPod }](ctx, "pods", "--state", "ready")
	return systemContainers(pods.Items, containers.Containers), errors.Join(errContainers, errPods)
}

func systemContainers(pods []criPod, containers []criContainer) (all []Program) {
	slices.SortFunc(containers, func(a, b criContainer) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	for _, pod := range pods {
		if !pod.isStatic() && !pod.isAddon() {
			continue
		}
		first := len(all)
		for _, c := range containers {
			if c.PodSandboxID != pod.ID {
				continue
			}
			p := Program{Name: pod.Metadata.Name + "/" + c.Metadata.Name, State: Running, Restarts: c.Metadata.Attempt, Container: c.ID, Addon: pod.isAddon()}
			switch at := slices.IndexFunc(all, func(newer Program) bool { return newer.Name == p.Name }); {
			case at >= 0:
				if all[at].State == Running && all[at].Restarts == p.Restarts+1 {
					all[at].Container = c.ID
				}
				continue
			case c.State != "CONTAINER_EXITED":
			case len(all) == first:
				p.State = Ended
			default:
				// A later container has started, as after an init container.
				p.State = "exited"
			}
			all = append(all, p)
		}
	}
	return all
}

// LastError is the program's own last complaint, or else its last line.
func (p Program) LastError(ctx context.Context) string {
	if p.Container != "" {
		return lastError(containerLog(ctx, p.Container))
	}
	log, err := unitLog(ctx, p.Name, "--boot", "--lines", "400")
	if err != nil {
		return fmt.Sprintf("its log cannot be read: %v", err)
	}
	return lastError(log)
}

func lastError(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	// A complaint from long before the end was not the cause.
	for _, line := range slices.Backward(lines[max(len(lines)-400, 0):]) {
		if complaint.MatchString(line) {
			return strings.TrimSpace(line)
		}
	}
	return cmp.Or(strings.TrimSpace(lines[len(lines)-1]), "it left no log")
}
