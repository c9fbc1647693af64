package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/node/internal/healthz"
)

// markNote tells a static pod from the one that it replaces. It also has the
// kubelet replace a pod whose manifest is the same, but not the files that it reads.
const markNote = "kiln/change"

func withMark(manifest []byte, mark string) (map[string]any, error) {
	var pod map[string]any
	if err := yaml.Unmarshal(manifest, &pod); err != nil {
		return nil, err
	}
	meta, ok := pod["metadata"].(map[string]any)
	if !ok {
		return nil, errors.New("the pod's manifest has no metadata")
	}
	notes, _ := meta["annotations"].(map[string]any)
	if notes == nil {
		notes = map[string]any{}
	}
	notes[markNote], meta["annotations"] = mark, notes
	return pod, nil
}

// Mark returns a static pod's manifest such that the kubelet takes it for a new one.
func Mark(manifest []byte, mark string) ([]byte, error) {
	pod, err := withMark(manifest, mark)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(pod)
}

// SamePod compares two manifests, but for their marks.
func SamePod(a, b []byte) bool {
	x, errA := withMark(a, "")
	y, errB := withMark(b, "")
	return errA == nil && errB == nil && reflect.DeepEqual(x, y)
}

type pod struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct{ Containers []container }
}

type container struct {
	Name  string
	Ports []struct {
		Name string
		Port string `yaml:"containerPort"`
	}
	Readiness podProbe `yaml:"readinessProbe"`
	Liveness  podProbe `yaml:"livenessProbe"`
}

type podProbe struct {
	Get struct{ Host, Path, Port, Scheme string } `yaml:"httpGet"`
}

// probeURL is the one that the kubelet asks, or empty.
func (p pod) probeURL(name string) string {
	for _, c := range p.Spec.Containers {
		get := cmp.Or(c.Readiness, c.Liveness).Get
		if c.Name != name || get.Port == "" {
			continue
		}
		for _, port := range c.Ports {
			if port.Name == get.Port {
				get.Port = port.Port
			}
		}
		return strings.ToLower(cmp.Or(get.Scheme, "http")) + "://" + net.JoinHostPort(cmp.Or(get.Host, "127.0.0.1"), get.Port) + get.Path
	}
	return ""
}

// prober checks no certificate, like the kubelet: these programs sign their own, and it sends them nothing.
var prober = http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
	TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
}}

func probeAt(url string) Probe {
	if url == "" {
		return nil
	}
	return func(ctx context.Context) error { return healthz.Ask(ctx, &prober, url) }
}
