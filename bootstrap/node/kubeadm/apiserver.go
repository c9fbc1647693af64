package kubeadm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// The API server's files are below PKIDir, which kubeadm mounts and wipes.
const (
	auditPolicyPath    = PKIDir + "/kiln/audit-policy.json"
	admissionPath      = PKIDir + "/kiln/admission.json"
	authenticationPath = PKIDir + "/kiln/authentication.json"
	encryptionPath     = PKIDir + "/kiln/encryption.json"
	userFilesDir       = PKIDir + "/kiln/files"
	serverConfig       = "apiserver.config.k8s.io/v1"
)

// namedPath holds a certificate and its key together, so that they change at once.
func namedPath(i int) string { return fmt.Sprintf("%s/kiln/named-%d.pem", PKIDir, i) }

func apiServerConfig(o protocol.DesiredState) apiServer {
	// Left to itself, the API server takes any certificate from a kubelet.
	a, flags := o.Cluster.APIServer, map[string]string{"kubelet-certificate-authority": PKIDir + "/ca.crt"}
	config := apiServer{CertSANs: certSANs(o)}
	if audit := a.Audit; audit.Enabled {
		flags["audit-policy-file"], flags["audit-log-path"] = auditPolicyPath, audit.Path
		flags["audit-log-maxage"] = strconv.Itoa(audit.MaxAge)
		flags["audit-log-maxbackup"] = strconv.Itoa(audit.MaxBackups)
		flags["audit-log-maxsize"] = strconv.Itoa(audit.MaxSize)
		if dir := path.Dir(audit.Path); audit.Path != "-" {
			config.ExtraVolumes = []volume{{"audit-log", dir, dir, "DirectoryOrCreate"}}
		}
	}
	if !a.PodSecurity.IsZero() {
		flags["admission-control-config-file"] = admissionPath
	}
	if len(a.OIDC) > 0 {
		flags["authentication-config"] = authenticationPath
	}
	if len(a.Encryption.Resources) > 0 {
		flags["encryption-provider-config"] = encryptionPath
	}
	config.ExtraArgs = programArgs(o.Cluster, flags, apiServerArgs(o))
	for i, c := range a.Certificates {
		value := strings.TrimSuffix(namedPath(i)+","+namedPath(i)+":"+strings.Join(c.Names, ","), ":")
		config.ExtraArgs = append(config.ExtraArgs, arg{"tls-sni-cert-key", value})
	}
	return config
}

// SecretFiles returns those of the API server's files that hold the manifest's
// secrets. It takes up a changed certificate by itself.
func SecretFiles(o protocol.DesiredState) (Files, error) {
	if err := (manifests.Manifest{Cluster: o.Cluster, Secrets: o.Secrets}).RequireSecrets(); err != nil {
		return nil, fmt.Errorf("the desired state lacks an API server's secrets: %w", err)
	}
	files := Files{}
	for name, secret := range o.Cluster.APIServer.Files {
		files[path.Join(userFilesDir, name)] = o.Secrets.Of(secret)
	}
	for i, c := range o.Cluster.APIServer.Certificates {
		files[namedPath(i)] = slices.Concat(o.Secrets.Of(c.Certificate), []byte("\n"), o.Secrets.Of(c.Key))
	}
	return files, nil
}

// APIServerFiles returns all that the API server's flags name, beyond what
// kubeadm writes. encryptionKey is base64.
func APIServerFiles(o protocol.DesiredState, encryptionKey string) (Files, error) {
	files, err := SecretFiles(o)
	if err != nil {
		return nil, err
	}
	a := o.Cluster.APIServer
	if authorizers := Authorizers(o); authorizers != nil {
		files[AuthorizersPath] = authorizers
	}
	var errs [4]error
	if a.Audit.Enabled {
		files[auditPolicyPath], errs[0] = auditPolicy(a.Audit)
	}
	if !a.PodSecurity.IsZero() {
		files[admissionPath], errs[1] = admissionConfig(a.PodSecurity)
	}
	if len(a.OIDC) > 0 {
		files[authenticationPath], errs[2] = authenticationConfig(a.OIDC)
	}
	if len(a.Encryption.Resources) > 0 {
		files[encryptionPath], errs[3] = encryptionConfig(a.Encryption.Resources, encryptionKey)
	}
	return files, errors.Join(errs[:]...)
}

// auditRules leave out the cluster's own pulse, and the bodies that hold
// credentials. They log what others send in a change.
const auditRules = `[
  {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
  {"level": "None", "verbs": ["get", "update"], "namespaces": ["kube-node-lease", "kube-system"], "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
  {"level": "None", "resources": [{"resources": ["events"]}, {"group": "events.k8s.io"}]},
  {"level": "Metadata", "resources": [{"resources": ["secrets", "configmaps", "serviceaccounts/token"]}, {"group": "authentication.k8s.io"}]},
  {"level": "Metadata", "userGroups": ["system:nodes"]},
  {"level": "Metadata", "verbs": ["get", "list", "watch"]},
  {"level": "Request"}
]`

func auditPolicy(a manifests.Audit) ([]byte, error) {
	kind := typeMeta{"audit.k8s.io/v1", "Policy"}
	if len(a.Policy) > 0 {
		return manifests.MergeJSON(kind, a.Policy)
	}
	var rules []manifests.Object
	if err := json.Unmarshal([]byte(auditRules), &rules); err != nil {
		return nil, err
	}
	return json.Marshal(struct {
		typeMeta
		OmitStages []string           `json:"omitStages"`
		Rules      []manifests.Object `json:"rules"`
	}{kind, []string{"RequestReceived"}, slices.Concat(a.Rules, rules)})
}

func admissionConfig(p manifests.PodSecurity) ([]byte, error) {
	type podSecurity struct {
		typeMeta
		Defaults   map[string]string   `json:"defaults"`
		Exemptions map[string][]string `json:"exemptions"`
	}
	type plugin struct {
		Name          string      `json:"name"`
		Configuration podSecurity `json:"configuration"`
	}
	exempt := slices.Compact(slices.Sorted(slices.Values(append([]string{"kube-system"}, p.ExemptNamespaces...))))
	return json.Marshal(struct {
		typeMeta
		Plugins []plugin `json:"plugins"`
	}{typeMeta{serverConfig, "AdmissionConfiguration"}, []plugin{{"PodSecurity", podSecurity{
		typeMeta{"pod-security.admission.config.k8s.io/v1", "PodSecurityConfiguration"},
		map[string]string{"enforce": p.Enforce, "audit": p.Audit, "warn": p.Warn},
		map[string][]string{"namespaces": exempt},
	}}}})
}

// authenticationConfig gives the keys the meaning that the --oidc flags have.
func authenticationConfig(providers []manifests.OIDC) ([]byte, error) {
	type issuer struct {
		URL       string   `json:"url"`
		Audiences []string `json:"audiences"`
		CA        string   `json:"certificateAuthority,omitempty"`
	}
	type mapping struct {
		Claim  string `json:"claim"`
		Prefix string `json:"prefix"`
	}
	type jwt struct {
		Issuer   issuer              `json:"issuer"`
		Mappings map[string]mapping  `json:"claimMappings"`
		Rules    []map[string]string `json:"claimValidationRules,omitempty"`
	}
	var all []jwt
	for _, p := range providers {
		user := mapping{cmp.Or(p.UsernameClaim, "sub"), p.UsernamePrefix}
		if user.Prefix == "-" {
			user.Prefix = ""
		} else if user.Prefix == "" && user.Claim != "email" {
			user.Prefix = p.IssuerURL + "#"
		}
		j := jwt{Issuer: issuer{p.IssuerURL, []string{p.ClientID}, p.CA}, Mappings: map[string]mapping{"username": user}}
		if p.GroupsClaim != "" {
			j.Mappings["groups"] = mapping{p.GroupsClaim, p.GroupsPrefix}
		}
		for _, claim := range slices.Sorted(maps.Keys(p.RequiredClaims)) {
			j.Rules = append(j.Rules, map[string]string{"claim": claim, "requiredValue": p.RequiredClaims[claim]})
		}
		all = append(all, j)
	}
	return json.Marshal(struct {
		typeMeta
		JWT []jwt `json:"jwt"`
	}{typeMeta{serverConfig, "AuthenticationConfiguration"}, all})
}

func encryptionConfig(resources []string, key string) ([]byte, error) {
	if key == "" {
		return nil, errors.New("the rendezvous sent no key to encrypt Secrets with")
	}
	type provider struct {
		Keys []map[string]string `json:"keys,omitempty"`
	}
	type rule struct {
		Resources []string              `json:"resources"`
		Providers []map[string]provider `json:"providers"`
	}
	return json.Marshal(struct {
		typeMeta
		Resources []rule `json:"resources"`
	}{typeMeta{serverConfig, "EncryptionConfiguration"}, []rule{{resources, []map[string]provider{
		{"secretbox": {[]map[string]string{{"name": "kiln1", "secret": key}}}},
		// The second only reads, as from a restored etcd that was not encrypted.
		{"identity": {}},
	}}}})
}

// FilesReadBy returns those of Kiln's files that a static pod may read, and that a manifest can change.
func FilesReadBy(pod string, o protocol.DesiredState) (Files, error) {
	o.Cluster.APIServer.Encryption = manifests.Encryption{}
	files, err := APIServerFiles(o, "")
	maps.DeleteFunc(files, func(name string, _ []byte) bool {
		return pod != osimage.APIServer && (pod != osimage.ControllerManager || path.Dir(name) != userFilesDir)
	})
	return files, err
}

// RemoveUnusedFiles deletes the API server's files that only old has, since they may hold keys.
func RemoveUnusedFiles(old, next protocol.DesiredState) error {
	if !next.Machine.Plays(manifests.ControlPlane) {
		return nil
	}
	had, errOld := FilesReadBy(osimage.APIServer, old)
	has, err := FilesReadBy(osimage.APIServer, next)
	if err = errors.Join(errOld, err); err != nil {
		return err
	}
	for name := range had {
		if has[name] == nil && host.Exists(name) {
			err = errors.Join(err, host.Remove(name))
		}
	}
	return err
}
