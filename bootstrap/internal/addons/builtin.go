package addons

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// systemNamespace is exempt from Pod Security Admission, which a volume's helper pod needs.
const systemNamespace = "kube-system"

//go:embed builtin
var builtinFiles embed.FS

// helperPod must run on any node that a claim's pod can.
const helperPod = `{"metadata": {"name": "local-volumes"}, "spec": {"priorityClassName": "system-node-critical",
"automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
"containers": [{"name": "helper", "image": "` + osimage.ProbeRef + `", "imagePullPolicy": "IfNotPresent"}]}}`

var builtinImages = map[string]string{
	manifests.MetricsServer: osimage.MetricsServer, manifests.LocalVolumes: osimage.LocalPath, manifests.LoadBalancer: osimage.MetalLBController,
}

func builtin(name string, settings manifests.Addon, contents osimage.Contents) (manifests.AddonObjects, error) {
	objects := manifests.AddonObjects{Namespace: systemNamespace}
	image, baked := contents.Image(builtinImages[name])
	text, err := builtinFiles.ReadFile("builtin/" + name + ".yaml")
	if err != nil || !baked {
		return objects, errors.New("this control plane's image lacks it; boot the machines from an image that has it in image.addons, or take it out of cluster.addons")
	}
	type nodePaths struct {
		Node  string   `json:"node"`
		Paths []string `json:"paths"`
	}
	paths, err := json.Marshal(map[string][]nodePaths{"nodePathMap": {{"DEFAULT_PATH_FOR_NON_LISTED_NODES", []string{settings.Path}}}})
	if err != nil {
		return objects, err
	}
	if name == manifests.LoadBalancer {
		objects.Namespace, text = metalLBNamespace, append(text, metalLBDefinitions()...)
	}
	speaker, _ := contents.Image(osimage.MetalLBSpeaker)
	values := map[string]string{
		"$IMAGE": image.Ref, "$SPEAKER": speaker.Ref, "$HELPER": helperPod, "$PATHS": string(paths), "$DEFAULT": strconv.FormatBool(settings.Default),
	}
	lists := map[string][]string{"$ADDRESSES": metalLBRanges(settings.Addresses)}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return objects, err
		}
		substitute(&document, values, lists)
		var plain map[string]any
		if err := document.Decode(&plain); err != nil {
			return objects, err
		}
		body, err := convert[manifests.Object](plain)
		if err != nil {
			return objects, err
		}
		objects.Plain = append(objects.Plain, body)
	}
}

// substitute replaces whole scalars after parsing, so that a value stays text.
func substitute(n *yaml.Node, values map[string]string, lists map[string][]string) {
	if value, ok := values[n.Value]; ok {
		n.SetString(value)
	} else if items, ok := lists[n.Value]; ok {
		*n = yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range items {
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: item})
		}
		return
	}
	for _, child := range n.Content {
		substitute(child, values, lists)
	}
}

type nfsVolume struct {
	header
	Spec struct {
		Capacity      map[string]string `json:"capacity"`
		AccessModes   []string          `json:"accessModes"`
		Class         string            `json:"storageClassName"`
		ReclaimPolicy string            `json:"persistentVolumeReclaimPolicy"`
		MountOptions  []string          `json:"mountOptions,omitempty"`
		NFS           struct {
			Server string `json:"server"`
			Path   string `json:"path"`
		} `json:"nfs"`
	} `json:"spec"`
}

func nfsVolumes(n manifests.NFSStorage, server netip.Addr) (manifests.AddonObjects, error) {
	objects := manifests.AddonObjects{Namespace: systemNamespace}
	for _, name := range slices.Sorted(maps.Keys(n.Volumes)) {
		v := n.Volumes[name]
		pv := nfsVolume{header: header{kube.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}, kube.ObjectMeta{Name: name}}}
		s := &pv.Spec
		s.Capacity = map[string]string{"storage": strings.TrimSuffix(v.Size.String(), "B")}
		s.AccessModes, s.Class, s.ReclaimPolicy = v.AccessModes, "nfs", "Retain"
		s.NFS.Server, s.NFS.Path = v.Server, v.Path
		if v.Server == "" {
			if !server.IsValid() {
				return objects, errors.New("waiting for the machine that runs nfs to enrol")
			}
			s.NFS.Server, s.NFS.Path, s.MountOptions = server.String(), "/"+name, []string{"nfsvers=4.2"}
		}
		body, err := convert[manifests.Object](pv)
		if err != nil {
			return objects, fmt.Errorf("the volume %s: %w", name, err)
		}
		objects.Plain = append(objects.Plain, body)
	}
	return objects, nil
}
