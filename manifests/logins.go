package manifests

import (
	"encoding/json"
	"slices"
	"strings"
)

// LoginUser is in every image, and is cloud-init's default user there.
const LoginUser = "kiln"

// Logins returns the SSH keys of each account: sshKeys, and those in either kind of fragment.
func (s Settings) Logins() map[string][]string {
	logins := map[string][]string{LoginUser: slices.Clone(s.SSHKeys)}
	add := func(account string, keys json.RawMessage) {
		// cloud-init takes one key in place of a list.
		for _, item := range append(asList(keys), keys) {
			if key := strings.TrimSpace(asText(item)); key != "" && !slices.Contains(logins[account], key) {
				logins[account] = append(logins[account], key)
			}
		}
	}
	add(LoginUser, s.UserData.CloudInit["ssh_authorized_keys"])
	for _, item := range slices.Concat(asList(s.UserData.CloudInit["users"]), asList(asObject(s.UserData.Ignition["passwd"])["users"])) {
		user := asObject(item)
		for _, key := range []string{"ssh_authorized_keys", "ssh-authorized-keys", "sshAuthorizedKeys"} {
			add(asText(user["name"]), user[key])
		}
	}
	return logins
}
