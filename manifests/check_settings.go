package manifests

import (
	"crypto/rsa"
	"encoding/json"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"
)

func (s Settings) check(r *report, p keyPath) {
	checkList(r, p.key("sshKeys"), s.SSHKeys, r.checkSSHKey)
	for _, key := range sortedKeys(s.Labels) {
		if !isLabelKey(key) {
			r.failKey(p.key("labels", key), "%s is not a label's key; %s", quote(key), labelKeyRule)
		}
		if text := s.Labels[key]; text != "" && !labelText.MatchString(text) {
			r.fail(p.key("labels", key), "%s is not a label's value; %s", quote(text), labelRule)
		}
	}
	seen := map[string]bool{}
	for i, taint := range s.Taints {
		r.checkTaint(p.key("taints").index(i), taint)
		if seen[taintIdentity(taint)] {
			r.fail(p.key("taints").index(i), "a taint with this key and effect is listed already; keep one")
		}
		seen[taintIdentity(taint)] = true
	}

	r.checkArgs(s.Kubelet.Args, p.key("kubelet", "args"))
	for _, name := range sortedKeys(s.Kubelet.Args) {
		// kubeadm joins them with spaces into one variable, which systemd splits again.
		if text := s.Kubelet.Args[name]; strings.ContainsAny(text, ` "'\`) || strings.ContainsFunc(text, unprintable) {
			r.fail(p.key("kubelet", "args", name), "kubeadm's file of kubelet flags cannot hold white space, quotes or backslashes; use kubelet.config for this setting")
		}
	}
	checkList(r, p.key("kubeadm", "ignorePreflightErrors"), s.Kubeadm.IgnorePreflightErrors, func(p keyPath, name string) {
		switch {
		case !preflightName.MatchString(name):
			r.fail(p, "%s is not the name of a preflight check; write it as kubeadm prints it, such as NumCPU", quote(name))
		case strings.EqualFold(name, "all") && len(s.Kubeadm.IgnorePreflightErrors) > 1:
			r.fail(p, "kubeadm refuses all beside other names; keep one or the others")
		}
	})
	r.checkTOML(mustJSON(s.Containerd.Config), p.key("containerd", "config"), false)
}

var (
	labelText     = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$`)
	preflightName = regexp.MustCompile(`^[\w.-]+$`)
)

const (
	labelRule    = "use at most 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
	labelKeyRule = labelRule + ", after an optional prefix such as example.com/"
)

func isLabelKey(key string) bool {
	if prefix, name, ok := strings.Cut(key, "/"); ok {
		return isDomain(prefix) && labelText.MatchString(name)
	}
	return labelText.MatchString(key)
}

func (r *report) checkTaint(p keyPath, taint string) {
	pair, effect, ok := strings.Cut(taint, ":")
	key, text, _ := strings.Cut(pair, "=")
	switch {
	case !ok:
		r.fail(p, "the taint %s has no effect; write key=value:Effect or key:Effect, such as gpu=true:NoSchedule", quote(taint))
	case !isLabelKey(key):
		r.fail(p, "%s is not a taint's key; %s", quote(key), labelKeyRule)
	case text != "" && !labelText.MatchString(text):
		r.fail(p, "%s is not a taint's value; %s", quote(text), labelRule)
	default:
		checkChoice(r, p, effect, "a taint's effect", "NoSchedule", "PreferNoSchedule", "NoExecute")
	}
}

// checkSSHKey never repeats the text, which may be a private key.
func (r *report) checkSSHKey(p keyPath, line string) {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case strings.Contains(line, "PRIVATE KEY"):
		r.fail(p, "this is a private key; remove it and give the line in its .pub file")
	case strings.ContainsFunc(strings.ReplaceAll(line, "\t", " "), unprintable):
		r.fail(p, "a key is one line of printable text; give each key as an item of its own")
	case err != nil:
		r.fail(p, "this is not an SSH public key; paste the whole line of a file such as id_ed25519.pub, not the file's name")
	case !sshdAccepts(key):
		r.fail(p, "sshd refuses DSA keys, RSA keys under 1024 bits and certificates here; make a key with ssh-keygen -t ed25519")
	}
}

func sshdAccepts(key ssh.PublicKey) bool {
	if plain, ok := key.(ssh.CryptoPublicKey); ok {
		if k, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok {
			return k.N.BitLen() >= 1024
		}
	}
	_, certificate := key.(*ssh.Certificate)
	return !certificate && key.Type() != "ssh-dss"
}

// checkTOML refuses the one JSON value that TOML lacks. Outside a list, null
// is never written: it deletes a key.
func (r *report) checkTOML(raw json.RawMessage, p keyPath, inList bool) {
	if string(raw) == "null" && inList {
		r.fail(p, "containerd's TOML cannot hold null; give a value, or {} for an empty table")
	}
	for i, item := range asList(raw) {
		r.checkTOML(item, p.index(i), true)
	}
	table := asObject(raw)
	for _, key := range sortedKeys(table) {
		r.checkTOML(table[key], p.key(key), inList)
	}
}
