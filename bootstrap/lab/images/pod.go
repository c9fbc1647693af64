package images

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	// namespace is always exempt from pod security.
	namespace = "kube-system"
	podsPath  = "/api/v1/namespaces/" + namespace + "/pods"
	podLabel  = "kiln-load"
)

// Importer runs a node's own ctr from a pod. That takes nothing but the cluster's API, so it is the same for VMs and containers.
type Importer struct {
	API                 *kube.Client
	Kubectl, Kubeconfig string
	// Timeout is how long a pod may take to start.
	Timeout time.Duration
}

// Import is for Store.
func (im Importer) Import(ctx context.Context, node, archive string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		// This takes those of a run that was killed too. One that stays ends by itself.
		_ = im.API.Delete(ctx, podsPath+"?labelSelector="+podLabel+"&fieldSelector=spec.nodeName%3D"+node)
	}()
	name, err := im.start(ctx, node)
	if err != nil {
		return err
	}
	return im.exec(ctx, name, f, "busybox", "chroot", "/host", "/usr/bin/ctr", "--namespace", "k8s.io", "images", "import", "--local", "-")
}

// These are the parts of the core API that the pod needs.
type (
	pod struct {
		kube.ObjectMeta `json:"metadata"`
		Spec            podSpec `json:"spec"`
		Status          struct {
			Phase   string `json:"phase"`
			Message string `json:"message"`
		} `json:"status,omitzero"`
	}
	podSpec struct {
		NodeName      string       `json:"nodeName"`
		HostNetwork   bool         `json:"hostNetwork"`
		PriorityClass string       `json:"priorityClassName"`
		Tolerations   []toleration `json:"tolerations"`
		RestartPolicy string       `json:"restartPolicy"`
		GracePeriod   int          `json:"terminationGracePeriodSeconds"`
		MountToken    bool         `json:"automountServiceAccountToken"`
		Volumes       []volume     `json:"volumes"`
		Containers    []container  `json:"containers"`
	}
	toleration struct {
		Operator string `json:"operator"`
	}
	volume struct {
		Name     string            `json:"name"`
		HostPath map[string]string `json:"hostPath"`
	}
	container struct {
		Name       string   `json:"name"`
		Image      string   `json:"image"`
		PullPolicy string   `json:"imagePullPolicy"`
		Command    []string `json:"command"`
		Mounts     []mount  `json:"volumeMounts"`
	}
	mount struct {
		Name     string `json:"name"`
		Path     string `json:"mountPath"`
		ReadOnly bool   `json:"readOnly"`
	}
)

// podOn runs on any node that has a kubelet: one that is cordoned, short of disk or without a pod network too.
func podOn(node string) pod {
	return pod{ObjectMeta: kube.ObjectMeta{GenerateName: podLabel + "-", Labels: map[string]string{podLabel: "true"}}, Spec: podSpec{
		NodeName: node, HostNetwork: true, PriorityClass: "system-node-critical", Tolerations: []toleration{{"Exists"}}, RestartPolicy: "Never",
		Volumes: []volume{{"host", map[string]string{"path": "/"}}},
		Containers: []container{{
			Name: "load", Image: osimage.ProbeRef, PullPolicy: "Never", Command: []string{"sleep", "10800"}, Mounts: []mount{{"host", "/host", true}},
		}},
	}}
}

// start returns the name of a pod in which programs can be run.
func (im Importer) start(ctx context.Context, node string) (string, error) {
	waiting, cancel := context.WithTimeout(ctx, im.Timeout)
	defer cancel()
	var name string
	try := func() error {
		if name == "" {
			made, err := kube.Create(waiting, im.API, podsPath, podOn(node))
			if name = made.Name; err != nil {
				return err
			}
		}
		switch p, err := kube.Get[pod](waiting, im.API, podsPath+"/"+name); {
		case err != nil:
			return err
		case p.Status.Phase == "Failed":
			return backoff.Permanent(fmt.Errorf("it failed: %s", p.Status.Message))
		case p.Status.Phase != "Running":
			return fmt.Errorf("it is still %s", p.Status.Phase)
		}
		// A new node's kubelet gets its serving certificate a moment after it is Ready.
		return im.exec(waiting, name, nil, "true")
	}
	var why error
	_, err := backoff.Retry(waiting, func() (struct{}, error) {
		// A try that the deadline cut short says less than the one before.
		err := try()
		if why == nil || waiting.Err() == nil {
			why = err
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(500*time.Millisecond)), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("the pod that imports did not start: %w; kiln status says how the node is", why))
	}
	return name, nil
}

func (im Importer) exec(ctx context.Context, pod string, stdin io.Reader, program ...string) error {
	args := []string{
		"--kubeconfig", im.Kubeconfig, "--cache-dir", filepath.Join(filepath.Dir(im.Kubeconfig), "kubectl-cache"),
		"--namespace", namespace, "exec", fmt.Sprint("--stdin=", stdin != nil), pod, "--",
	}
	cmd := exec.CommandContext(ctx, im.Kubectl, append(args, program...)...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = stdin, &complaints
	if err := cmd.Run(); err != nil {
		return cmp.Or(ctx.Err(), errors.New(cmp.Or(strings.TrimSpace(complaints.String()), err.Error())))
	}
	return nil
}
