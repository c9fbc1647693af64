package payload

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_3/types"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// ignition writes spec 3.3, the newest that Debian's Ignition reads.
func ignition(ticket []byte, m manifests.Machine) ([]byte, error) {
	config := types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}
	config.Storage.Files = []types.File{ignitionFile(protocol.TicketPath, ticketMode, ticket)}
	if m.Name != "" {
		config.Storage.Files = append(config.Storage.Files, ignitionFile("/etc/hostname", 0o644, []byte(m.Name+"\n")))
	}
	if len(m.SSHKeys) > 0 {
		user := types.PasswdUser{Name: manifests.LoginUser}
		for _, key := range m.SSHKeys {
			user.SSHAuthorizedKeys = append(user.SSHAuthorizedKeys, types.SSHAuthorizedKey(key))
		}
		config.Passwd.Users = []types.PasswdUser{user}
	}
	if len(m.UserData.Ignition) > 0 {
		fragment, err := ignitionFragment(m)
		if err != nil {
			return nil, err
		}
		config = v3_3.Merge(fragment, config)
	}
	data, err := json.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("encoding the Ignition config: %w", err)
	}
	return append(mimeHeader.ReplaceAll(data, []byte(`${1}\u003a`)), '\n'), nil
}

// CheckFragments has Ignition's own validator read the fragment of every role and node.
func CheckFragments(m manifests.Manifest) error {
	check := func(machine manifests.Machine, err error) error {
		if err == nil && len(machine.UserData.Ignition) > 0 {
			_, err = ignitionFragment(machine)
		}
		return err
	}
	for _, role := range slices.Sorted(maps.Keys(m.Roles)) {
		if err := check(m.ForRole(role)); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Nodes)) {
		if err := check(m.ForNode(name)); err != nil {
			return err
		}
	}
	return nil
}

func ignitionFragment(m manifests.Machine) (types.Config, error) {
	text, err := json.Marshal(m.UserData.Ignition.Merge(manifests.Object{"ignition": json.RawMessage(`{"version":"` + types.MaxVersion.String() + `"}`)}))
	if err != nil {
		return types.Config{}, err
	}
	config, report, err := v3_3.Parse(text)
	var complaints []string
	for _, e := range report.Entries {
		// An unknown key is only a warning to Ignition.
		if e.Kind.IsFatal() || strings.HasPrefix(strings.ToLower(e.Message), "unused key") {
			complaints = append(complaints, strings.TrimPrefix(e.Context.String(), "$.")+": "+e.Message)
		}
	}
	if err != nil || len(complaints) > 0 {
		return config, manifests.Inputf("userData.ignition of %s: %s; correct it by Ignition's spec 3.3", cmp.Or(m.Name, "the role "+m.Role), cmp.Or(strings.Join(complaints, "; "), fmt.Sprint(err)))
	}
	// As with cloud-init, a file replaces the image's. That also lets a run be repeated after a power cut.
	for i, f := range config.Storage.Files {
		if f.Overwrite == nil && f.Contents.Source != nil {
			config.Storage.Files[i].Overwrite = new(true)
		}
	}
	return config, nil
}

func ignitionFile(path string, mode int, content []byte) types.File {
	return types.File{
		Node: types.Node{Path: path, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{
			Mode:     &mode,
			Contents: types.Resource{Source: new("data:;base64," + base64.StdEncoding.EncodeToString(content))},
		},
	}
}
