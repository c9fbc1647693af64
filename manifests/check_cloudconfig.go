package manifests

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// asText returns "" for JSON that is not text.
func asText(raw json.RawMessage) (text string) {
	_ = json.Unmarshal(raw, &text)
	return text
}

// cloudAccounts are the users and groups that some fragment has cloud-init make.
func (m Manifest) cloudAccounts() (names []string) {
	m.eachPlace(func(s Settings, _ keyPath) {
		c := s.UserData.CloudInit
		for _, user := range asList(c["users"]) {
			names = append(names, asText(user), asText(asObject(user)["name"]))
		}
		for _, group := range append(asList(c["groups"]), c["groups"]) {
			names = append(append(names, asText(group)), sortedKeys(asObject(group))...)
		}
	})
	// Every image has these already.
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains([]string{"", "root", "kiln"}, name) })
}

// usualAccounts are the users and groups of Debian's base system and of Kiln, and cloud-init's words for no change.
var usualAccounts = strings.Fields(`root kiln adm audio backup bin cdrom daemon dialout dip disk fax floppy games input irc kmem kvm list lp mail man
	messagebus news nobody nogroup operator plugdev proxy render sasl shadow src sshd staff sudo sync sys tape tty users utmp uucp video voice www-data none -1`)

// checkOwners only warns, since just the built image knows all its accounts. It is silent where the manifest may make one.
func (m Manifest) checkOwners(r *report) {
	if len(m.Image.Packages) > 0 || slices.ContainsFunc(m.Image.Layers, func(layer string) bool { return KindOfLayer(layer) != LayerBuiltin }) {
		return
	}
	makers := sync.OnceValue(func() string {
		text := slices.Concat(mustJSON(m.Image.Files), mustJSON(m.cloudAccounts()))
		m.eachPlace(func(s Settings, _ keyPath) { text = append(text, s.UserData.CloudInit["bootcmd"]...) })
		return string(text)
	})
	m.eachPlace(func(s Settings, p keyPath) {
		for i, file := range asList(s.UserData.CloudInit["write_files"]) {
			for name := range strings.SplitSeq(asText(asObject(file)["owner"]), ":") {
				if name = strings.TrimSpace(name); name != "" && !slices.Contains(usualAccounts, name) && !strings.HasPrefix(name, "systemd-") && !strings.Contains(makers(), name) {
					p := p.key("userData", "cloudInit", "write_files").index(i).key("owner")
					r.warn(r.nearest(p).value, p, "nothing in the manifest makes the account %s, and cloud-init fails on an owner that is not there; use root or kiln, or add it to users and set defer: true", quote(name))
				}
			}
		}
	})
}

var octalMode = regexp.MustCompile(`^(0o)?[0-7]+$`)

// checkCloudFile matters because cloud-init stops at the first file that it cannot write, and leaves out the rest.
func (o Object) checkCloudFile(r *report, accounts []string, p keyPath) {
	switch mode := o["permissions"]; {
	case mode == nil:
	case mode[0] != '"':
		r.fail(p.key("permissions"), `cloud-init would read %s as a decimal number; write octal in quotes, like "0644"`, mode)
	case !octalMode.MatchString(asText(mode)):
		r.fail(p.key("permissions"), `cloud-init would ignore %s and make the file readable by all; write octal, like "0600"`, mode)
	}
	for name := range strings.SplitSeq(asText(o["owner"]), ":") {
		if deferred := string(o["defer"]); slices.Contains(accounts, name) && (deferred == "" || deferred == "false") {
			r.fail(p.key("owner"), "cloud-init makes %s only after it has written files, so this one would fail; add defer: true", quote(name))
			break
		}
	}
	switch content, encoding := o["content"], strings.ToLower(asText(o["encoding"])); {
	case content == nil || string(content) == "null":
	case content[0] != '"':
		r.fail(p.key("content"), "takes text; put it in quotes, or in a block after |")
	case !decodes(asText(content), encoding):
		r.fail(p.key("content"), "is not %s, so cloud-init would fail; encode it, or remove encoding", encoding)
	}
}

func decodes(text, encoding string) bool {
	data, err := []byte(text), error(nil)
	if strings.HasSuffix(encoding, "b64") || strings.HasSuffix(encoding, "base64") {
		data, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	}
	if err != nil || !strings.HasPrefix(encoding, "gz") {
		return err == nil
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(unpacked, 16<<20))
	}
	return err == nil
}

func (o Object) checkCloudCommands(r *report, p keyPath) {
	for _, key := range []string{"bootcmd", "runcmd"} {
		for i, command := range asList(o[key]) {
			if command[0] != '"' && command[0] != '[' && string(command) != "null" {
				r.fail(p.key(key).index(i), `is neither text nor a list, so cloud-init would run none of these; quote the command, as one with ": " in it must be`)
			}
		}
	}
}
