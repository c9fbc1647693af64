package coredns

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
)

var (
	forward    = regexp.MustCompile(`(?m)^ *forward \. /etc/resolv\.conf( \{[^}]*\})?\n`)
	kubernetes = regexp.MustCompile(`(?m)^ *kubernetes .*\{\n`)
)

// corefile edits kubeadm's Corefile, which so keeps what each release adds. All
// that goes into it has been checked to be an address or a DNS name.
func corefile(text string, d manifests.DNS, nodeHasServers bool) (string, error) {
	if !forward.MatchString(text) || !kubernetes.MatchString(text) {
		return "", fmt.Errorf("kubeadm's Corefile has a form that this image does not know: %q", text)
	}
	text = forward.ReplaceAllStringFunc(text, func(block string) string {
		if len(d.Upstreams) > 0 {
			return strings.Replace(block, "/etc/resolv.conf", strings.Join(d.Upstreams, " "), 1)
		}
		// Without a server to forward to, CoreDNS would refuse to start.
		if !nodeHasServers {
			return ""
		}
		return block
	})

	var before, inside []byte
	if len(d.Hosts) > 0 {
		before = append(before, "    hosts {\n"...)
		for _, name := range slices.Sorted(maps.Keys(d.Hosts)) {
			for _, address := range d.Hosts[name] {
				before = fmt.Appendf(before, "       %s %s\n", address, name)
			}
		}
		before = append(before, "       fallthrough\n    }\n"...)
	}
	if d.ExternalZone != "" {
		before = fmt.Appendf(before, "    k8s_external %s\n", d.ExternalZone)
	}
	if d.EndpointPodNames {
		inside = []byte("       endpoint_pod_names\n")
	}
	return kubernetes.ReplaceAllStringFunc(text, func(line string) string { return string(before) + line + string(inside) }), nil
}

var (
	rootServer = regexp.MustCompile(`(?ms)^\.:53 \{\n.*?^\}`)
	// added matches what corefile adds, and upstreams the servers that it names.
	added     = regexp.MustCompile(`(?m)^ *(hosts \{[^}]*\}|k8s_external \S+|endpoint_pod_names)\n`)
	upstreams = regexp.MustCompile(`(?m)^( *forward \.) [^{\n]*[^{\s]`)
)

// changeCorefile gives other settings to a Corefile that corefile, or an operator, has edited.
func changeCorefile(text string, d manifests.DNS, nodeHasServers bool) (string, error) {
	at := rootServer.FindStringIndex(text)
	if at == nil {
		return "", errors.New("the ConfigMap kube-system/coredns has no server for .:53 to change; put that back, or edit it by hand")
	}
	server := upstreams.ReplaceAllString(added.ReplaceAllString(text[at[0]:at[1]], ""), "$1 /etc/resolv.conf")
	if !forward.MatchString(server) {
		server = strings.TrimSuffix(server, "}") + "    forward . /etc/resolv.conf {\n       max_concurrent 1000\n    }\n}"
	}
	server, err := corefile(server, d, nodeHasServers)
	return text[:at[0]] + server + text[at[1]:], err
}
