package check

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
)

const succeeded = "Succeeded"

// These are the parts of the core API that the checks read or set.

type pod struct {
	kube.ObjectMeta `json:"metadata"`
	Spec            podSpec   `json:"spec"`
	Status          podStatus `json:"status,omitzero"`
}

type podSpec struct {
	Containers            []container       `json:"containers"`
	RestartPolicy         string            `json:"restartPolicy"`
	NodeSelector          map[string]string `json:"nodeSelector"`
	Tolerations           []toleration      `json:"tolerations"`
	ActiveDeadlineSeconds int64             `json:"activeDeadlineSeconds"`
	GracePeriodSeconds    int64             `json:"terminationGracePeriodSeconds"`
	MountToken            bool              `json:"automountServiceAccountToken"`
}

type toleration struct {
	Operator string `json:"operator"`
}

type container struct {
	Name            string          `json:"name"`
	Image           string          `json:"image"`
	ImagePullPolicy string          `json:"imagePullPolicy"`
	Command         []string        `json:"command"`
	SecurityContext securityContext `json:"securityContext"`
}

type securityContext struct {
	RunAsNonRoot             bool                `json:"runAsNonRoot"`
	RunAsUser                int64               `json:"runAsUser"`
	AllowPrivilegeEscalation bool                `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool                `json:"readOnlyRootFilesystem"`
	Capabilities             map[string][]string `json:"capabilities"`
	SeccompProfile           map[string]string   `json:"seccompProfile"`
}

type podStatus struct {
	Phase      string            `json:"phase"`
	Message    string            `json:"message"`
	PodIP      string            `json:"podIP"`
	Conditions kube.Conditions   `json:"conditions"`
	Containers []containerStatus `json:"containerStatuses"`
}

type containerStatus struct {
	Name  string `json:"name"`
	State struct {
		Waiting    *containerState `json:"waiting"`
		Running    *containerState `json:"running"`
		Terminated *containerState `json:"terminated"`
	} `json:"state"`
}

type containerState struct {
	Reason   string `json:"reason"`
	Message  string `json:"message"`
	ExitCode int    `json:"exitCode"`
}

type service struct {
	kube.ObjectMeta `json:"metadata"`
	Spec            struct {
		Selector map[string]string `json:"selector"`
		Ports    []servicePort     `json:"ports"`
	} `json:"spec"`
}

type servicePort struct {
	Port int `json:"port"`
}

type namespace struct {
	kube.ObjectMeta `json:"metadata"`
}

// trouble says why a pod is not ready, or nothing if it is.
func (p pod) trouble() string {
	if p.Status.Conditions.True("Ready") {
		return ""
	}
	if scheduled := p.Status.Conditions.Get("PodScheduled"); scheduled.Status == "False" {
		return "has no node (" + scheduled.Message + ")"
	}
	for _, c := range p.Status.Containers {
		if s := c.State.Waiting; s != nil {
			return "waits (" + strings.TrimSuffix(s.Reason+": "+s.Message, ": ") + ")"
		}
		if s := c.State.Terminated; s != nil && s.ExitCode != 0 {
			return fmt.Sprintf("exited with %d (%s)", s.ExitCode, cmp.Or(s.Message, s.Reason))
		}
	}
	return strings.TrimSpace("is " + p.Status.Phase + " and not ready " + p.Status.Message)
}

func (p pod) container(name string) containerStatus {
	for _, c := range p.Status.Containers {
		if c.Name == name {
			return c
		}
	}
	return containerStatus{}
}
