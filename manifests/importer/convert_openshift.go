package importer

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// nodeGroupOf returns the machine's entry in openshift_node_groups, or nil.
func nodeGroupOf(h *host) map[string]any {
	name, _ := h.value("openshift_node_group_name").(string)
	groups, _ := structured(h.value("openshift_node_groups")).([]any)
	for _, item := range groups {
		if group, _ := item.(map[string]any); group["name"] == name {
			return group
		}
	}
	return nil
}

func (u use) nodeGroup(any) any {
	group := nodeGroupOf(u.host)
	if group == nil {
		u.lose("names a group that openshift_node_groups lacks; add it there, or give the node labels yourself")
		return nil
	}
	node, flags := map[string]any{}, map[string]any{}
	if labels := u.labels(group["labels"]); labels != nil {
		node["labels"] = labels
	}
	if !vars.Empty(group["edits"]) {
		for _, edit := range u.records(group["edits"]) {
			if flag, ok := strings.CutPrefix(word(edit["key"]), "kubeletArguments."); ok {
				flags[flag] = vars.Withhold(flag, edit["value"])
			} else {
				u.lose("its group's edit of %s is left out; look for the setting in kubelet.config", word(edit["key"]))
			}
		}
	}
	if len(flags) > 0 {
		if args := u.flags(flags); args != nil {
			node["kubelet"] = map[string]any{"args": args}
		}
	}
	return u.orNil(node)
}

// certificates refers to the files where they are.
func (u use) certificates(v any) any {
	var all []any
	for _, r := range u.records(v) {
		c := map[string]any{"certificate": map[string]any{"file": r["certfile"]}, "key": map[string]any{"file": r["keyfile"]}}
		if !vars.Empty(r["names"]) {
			c["names"] = r["names"]
		}
		all = append(all, c)
	}
	return u.orNil(all)
}

// identities keeps OpenID providers. OpenShift knew their endpoints, not their issuer, which
// can be read off the endpoint only where a provider's layout is known.
func (u use) identities(v any) any {
	var all []any
	for _, r := range u.records(v) {
		if r["kind"] != "OpenIDIdentityProvider" {
			u.lose("Kubernetes has no %s; put an OpenID Connect provider such as Dex in front of it, and name that in cluster.apiServer.oidc", word(r["kind"]))
			continue
		}
		urls, _ := r["urls"].(map[string]any)
		claims, _ := r["claims"].(map[string]any)
		issuer, known := word(urls["authorize"]), false
		for _, end := range []string{"/protocol/openid-connect/auth", "/v1/authorize", "/oauth2/authorize", "/oauth/authorize", "/authorize", "/auth"} {
			if !known {
				issuer, known = strings.CutSuffix(issuer, end)
			}
		}
		if !known {
			u.lose("does not tell the issuer of %s; add the provider to cluster.apiServer.oidc yourself", word(r["name"]))
			continue
		}
		provider := map[string]any{"issuerURL": issuer, "clientID": word(r["client_id"])}
		if r["clientID"] != nil {
			provider["clientID"] = word(r["clientID"])
		}
		if names := slices.Concat(words(claims["preferredUsername"]), words(claims["id"])); len(names) > 0 {
			provider["usernameClaim"] = names[0]
		}
		if !vars.Empty(r["ca"]) {
			u.lose("the CA of %s is a file; paste it into cluster.apiServer.oidc", word(r["name"]))
		}
		u.run.change("Each issuerURL in cluster.apiServer.oidc is cut from the provider's authorize URL. Check it against the iss claim of a token.")
		all = append(all, provider)
	}
	return u.orNil(all)
}

func (u use) audit(v any) any {
	config, ok := structured(v).(map[string]any)
	if !ok {
		u.lose("is not a mapping; correct it")
		return nil
	}
	if !isOn(config["enabled"]) {
		return u.orNil(nil)
	}
	keys := map[string]string{
		"auditFilePath": "path", "maximumFileRetentionDays": "maxAge", "maximumRetainedFiles": "maxBackups",
		"maximumFileSizeMegabytes": "maxSize", "policyConfiguration": "policy",
	}
	audit := map[string]any{"enabled": true}
	for _, name := range vars.Keys(config) {
		if key, ok := keys[name]; ok {
			audit[key] = config[name]
		} else if name != "enabled" && name != "logFormat" {
			u.lose("its %s is left out; see cluster.apiServer.audit", name)
		}
	}
	return audit
}
