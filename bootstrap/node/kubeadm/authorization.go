package kubeadm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	// AuthorizersPath holds the authorizers that the settings ask for, and changes only with those.
	AuthorizersPath = PKIDir + "/kiln/authorizers.yaml"
	// AuthorizationPath is the file that the API server reads: the revocations, and then those.
	AuthorizationPath = PKIDir + "/kiln/authorization.yaml"

	authorizationFlag = "authorization-config"
	configMapPath     = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
)

// The API server takes none of these flags beside a configuration file.
const replacedFlags = `authorization-(?:mode|config|webhook-[a-z-]+)`

var (
	replacedFlag = regexp.MustCompile(`^` + replacedFlags + `$`)
	replacedLine = regexp.MustCompile(`(?m)^( *- )--` + replacedFlags + `=.*\n`)
	patchedFlag  = regexp.MustCompile(`--` + replacedFlags)
)

// Authorizer is one of an AuthorizationConfiguration.
type Authorizer struct {
	Type    string   `json:"type"`
	Name    string   `json:"name"`
	Webhook *webhook `json:"webhook,omitempty"`
}

type webhook struct {
	Timeout         string            `json:"timeout"`
	AuthorizedTTL   string            `json:"authorizedTTL,omitempty"`
	UnauthorizedTTL string            `json:"unauthorizedTTL,omitempty"`
	Version         string            `json:"subjectAccessReviewVersion"`
	FailurePolicy   string            `json:"failurePolicy"`
	Connection      map[string]string `json:"connectionInfo"`

	MatchVersion string              `json:"matchConditionSubjectAccessReviewVersion"`
	Match        []map[string]string `json:"matchConditions,omitempty"`
}

func connection(kubeconfig string) map[string]string {
	return map[string]string{"type": "KubeConfigFile", "kubeConfigFile": path.Join("/", kubeconfig)}
}

// Refuser denies the requests that match a CEL expression, also while its webhook is away, and calls that for no others.
func Refuser(name, kubeconfig, expression string) Authorizer {
	return Authorizer{"Webhook", name, &webhook{
		Timeout: "3s", Version: "v1", FailurePolicy: "Deny", Connection: connection(kubeconfig),
		MatchVersion: "v1", Match: []map[string]string{{"expression": expression}},
	}}
}

// Authorizers returns the content of AuthorizersPath. It is nil if the user has taken
// authorization out of Kiln's hands: by a patch, or by a file that is not in the manifest.
func Authorizers(o protocol.DesiredState) []byte {
	for _, p := range o.Machine.Kubeadm.Patches {
		if text, _ := json.Marshal(p); p.Target == osimage.APIServer && patchedFlag.Match(text) {
			return nil
		}
	}
	a := o.Cluster.APIServer
	if own := a.Args[authorizationFlag]; own != "" {
		if secret, ok := a.Files[strings.TrimPrefix(own, userFilesDir+"/")]; ok {
			return o.Secrets.Of(secret)
		}
		return nil
	}
	ttl := func(flag string) string {
		// In the file, zero would mean the default.
		if value := a.Args[flag]; value == "" || strings.ContainsAny(value, "123456789") {
			return value
		}
		return "1ns"
	}
	var all []Authorizer
	modes := cmp.Or(a.Args["authorization-mode"], strings.Join(a.AuthorizationModes, ","), "Node,RBAC")
	for mode := range strings.FieldsFuncSeq(modes, func(r rune) bool { return r == ',' }) {
		if mode != "Webhook" {
			all = append(all, Authorizer{Type: mode, Name: strings.ToLower(mode)})
			continue
		}
		// As the API server reads the flags.
		all = append(all, Authorizer{mode, "default", &webhook{
			Timeout: "30s", Version: cmp.Or(a.Args["authorization-webhook-version"], "v1beta1"), FailurePolicy: "NoOpinion", MatchVersion: "v1",
			AuthorizedTTL: ttl("authorization-webhook-cache-authorized-ttl"), UnauthorizedTTL: ttl("authorization-webhook-cache-unauthorized-ttl"),
			Connection: connection(a.Args["authorization-webhook-config-file"]),
		}})
	}
	text, _ := json.Marshal(struct { // Text always encodes.
		typeMeta
		Authorizers []Authorizer `json:"authorizers"`
	}{typeMeta{serverConfig, "AuthorizationConfiguration"}, all})
	return text
}

// namesAuthorization is false while an older control plane may take its flags from the cluster, since that has no such file.
func namesAuthorization(o protocol.DesiredState) bool {
	return Authorizers(o) != nil && (o.Revocations == nil || !o.Revocations.Partial)
}

// forOwnUse has a desired state yield this machine's flags, which need not suit older ones.
func forOwnUse(o protocol.DesiredState) protocol.DesiredState {
	o.Revocations = nil
	return o
}

// apiServerArgs are the user's, with those of authorization as Kiln passes them.
func apiServerArgs(o protocol.DesiredState) map[string]string {
	a, flags := o.Cluster.APIServer, map[string]string{}
	maps.Copy(flags, a.Args)
	if namesAuthorization(o) {
		maps.DeleteFunc(flags, func(name, _ string) bool { return replacedFlag.MatchString(name) })
		flags[authorizationFlag] = AuthorizationPath
	} else if len(a.AuthorizationModes) > 0 {
		flags["authorization-mode"] = strings.Join(a.AuthorizationModes, ",")
	}
	return flags
}

// WithAuthorization returns an API server's manifest, as kubeadm wrote it, with AuthorizationPath in place of its flags.
func WithAuthorization(manifest []byte) []byte {
	line := "${1}--" + authorizationFlag + "=" + AuthorizationPath + "\n"
	return replacedLine.ReplaceAllFunc(manifest, func(old []byte) []byte {
		first := replacedLine.ReplaceAll(old, []byte(line))
		line = ""
		return first
	})
}

// ShareAuthorization has the control planes that join start on AuthorizationPath, once all can. It changes no other setting.
func ShareAuthorization(ctx context.Context, admin *kube.Client, o protocol.DesiredState) error {
	type configMap struct {
		kube.ObjectMeta `json:"metadata"`
		Data            map[string]string `json:"data"`
	}
	const kind = "ClusterConfiguration"
	m, err := kube.Get[configMap](ctx, admin, configMapPath)
	text := []byte(m.Data[kind])
	if err != nil || bytes.Contains(text, []byte(AuthorizationPath)) == namesAuthorization(o) {
		return err
	}
	config, errConfig := kube.FromYAML[map[string]json.RawMessage](text, kind)
	has, err := kube.FromYAML[struct{ APIServer apiServer }](text, kind)
	if err = cmp.Or(errConfig, err); err != nil {
		return err
	}
	server := has.APIServer
	server.ExtraArgs = slices.DeleteFunc(server.ExtraArgs, func(a arg) bool { return replacedFlag.MatchString(a.Name) })
	for _, a := range podArgs(nil, apiServerArgs(o)) {
		if replacedFlag.MatchString(a.Name) {
			server.ExtraArgs = append(server.ExtraArgs, a)
		}
	}
	if config["apiServer"], err = json.Marshal(server); err == nil {
		text, err = json.MarshalIndent(config, "", "  ")
	}
	if err != nil {
		return err
	}
	return kube.Patch(ctx, admin, configMapPath, configMap{kube.ObjectMeta{ResourceVersion: m.ResourceVersion}, map[string]string{kind: string(text)}})
}
