package importer

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// registryName is the host of a registry that may be given as a URL.
func registryName(v any) string {
	text := strings.ToLower(word(v))
	if _, rest, ok := strings.Cut(text, "://"); ok {
		text = rest
	}
	switch text, _, _ = strings.Cut(text[strings.LastIndexByte(text, '@')+1:], "/"); text {
	case "all", "_default":
		return "*"
	case "registry-1.docker.io", "index.docker.io":
		return "docker.io"
	}
	return text
}

// registries turns one setting on for each of a list, or for each value of a mapping.
func registries(v any, key string) map[string]any {
	names, all := words(v), map[string]any{}
	if m, ok := v.(map[string]any); ok {
		names = nil
		for _, urls := range m {
			names = append(names, words(urls)...)
		}
	}
	for _, name := range names {
		all[registryName(name)] = map[string]any{key: true}
	}
	return all
}

// mirrors takes Kubespray's list of prefixes, or a mapping from each registry to its mirrors.
func (u use) mirrors(v any) any {
	all := map[string]any{}
	entry := func(name any) map[string]any {
		if all[registryName(name)] == nil {
			all[registryName(name)] = map[string]any{}
		}
		return all[registryName(name)].(map[string]any)
	}
	add := func(registry any, mirror string, insecure bool) {
		if registryName(mirror) != registryName(registry) {
			known, _ := entry(registry)["mirrors"].([]any)
			// Kiln adds /v2 itself.
			entry(registry)["mirrors"] = append(known, strings.TrimRight(strings.Replace(mirror+"/", "/v2/", "/", 1), "/"))
		} else if strings.HasPrefix(mirror, "http://") {
			insecure = true
		}
		if insecure {
			entry(mirror)["insecure"] = true
		}
	}
	byName, ok := structured(v).(map[string]any)
	if u.unresolved(v, "cluster.registries") {
		return nil
	}
	if !ok {
		for _, r := range u.records(v) {
			for _, m := range u.records(r["mirrors"]) {
				add(r["prefix"], word(m["host"]), isOn(m["skip_verify"]))
				if m["ca"] != nil || m["client"] != nil || m["header"] != nil {
					u.lose("a mirror's ca, client and header are left out; give its ca, username and password in cluster.registries")
				}
			}
		}
	}
	for _, name := range vars.Keys(byName) {
		endpoints := byName[name]
		if puppet, ok := endpoints.(map[string]any); ok {
			mirrors, _ := puppet["mirrors"].(map[string]any)
			config, _ := puppet["config"].(map[string]any)
			tls, _ := config["tls"].(map[string]any)
			if endpoints = mirrors["endpoint"]; isOn(tls["insecure_skip_verify"]) {
				entry(name)["insecure"] = true
			}
			if auth, ok := config["auth"].(map[string]any); ok {
				u.login(entry(name), registryName(name), auth["username"])
			}
			if tls["ca_file"] != nil || tls["cert_file"] != nil {
				u.lose("a registry's certificate files are left out; paste its CA into cluster.registries")
			}
		}
		for _, mirror := range words(endpoints) {
			add(name, mirror, false)
		}
	}
	return u.orNil(all)
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

func (u use) login(entry map[string]any, registry string, user any) {
	if vars.Empty(user) {
		u.lose("the login for %s is not copied; give it a username and a password in cluster.registries", registry)
		return
	}
	entry["username"] = word(user)
	entry["password"] = u.secretRef("REGISTRY_PASSWORD_"+notInVariable.ReplaceAllString(strings.ToUpper(registry), "_"), registry)
}

func (u use) logins(v any) any {
	all := map[string]any{}
	for _, r := range u.records(v) {
		name, entry := registryName(r["registry"]), map[string]any{}
		if u.login(entry, name, r["username"]); len(entry) > 0 {
			all[name] = entry
		}
	}
	return u.orNil(all)
}

var dockerFlag = regexp.MustCompile(`(?:^|\s)(--?[\w-]+)(?:[= ]([^-\s]\S*))?`)

// dockerFlags takes the registries from Docker's command line, and leaves the log to dockerLogs.
func (u use) dockerFlags(v any) any {
	insecure, mirrors := []any{}, []any{}
	for _, m := range dockerFlag.FindAllStringSubmatch(word(v), -1) {
		switch m[1] {
		case "--insecure-registry":
			if _, err := netip.ParsePrefix(m[2]); err == nil {
				u.lose("a range cannot be insecure; name each registry in cluster.registries")
			} else {
				insecure = append(insecure, m[2])
			}
		case "--registry-mirror":
			mirrors = append(mirrors, m[2])
		case "--log-opt":
		default:
			u.variable.settle(NotNeeded, u.run.table.advise("<runtime>"))
		}
	}
	all := registries(insecure, "insecure")
	if len(mirrors) > 0 {
		all["docker.io"] = map[string]any{"mirrors": mirrors}
	}
	if len(all) == 0 {
		return nil
	}
	return all
}

var (
	logSize  = regexp.MustCompile(`(?i)max-size=(\d+)([kmg])`)
	logFiles = regexp.MustCompile(`max-file=(\d+)`)
)

func (u use) dockerLogs(v any) any {
	config := map[string]any{}
	if m := logSize.FindStringSubmatch(word(v)); m != nil {
		config["containerLogMaxSize"] = m[1] + strings.ToUpper(m[2]) + "i"
	}
	if m := logFiles.FindStringSubmatch(word(v)); m != nil {
		config["containerLogMaxFiles"] = u.number(m[1])
	}
	if len(config) == 0 {
		u.variable.settle(NotNeeded, u.run.table.advise("<runtime>"))
		return nil
	}
	return config
}
