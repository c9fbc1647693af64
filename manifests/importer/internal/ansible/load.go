package ansible

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

const (
	exportFirst = "save what ansible-inventory --list --yaml prints, and import that"
	vaultHeader = "$ANSIBLE_VAULT;"
	maxFolders  = 8
)

// Derived is a group that a playbook fills with the hosts of others.
type Derived struct {
	Name string
	From []string
}

// Load reads inventories, each a file or a folder. Each of extra is a value of Ansible's -e.
func Load(paths, extra []string, derived []Derived) (*Inventory, error) {
	inv := newInventory()
	inv.first = vars.Line(paths[0], 1)
	var folders []string
	for _, path := range paths {
		if err := inv.readSource(path, 0); err != nil {
			return nil, err
		}
		if !isFolder(path) {
			path = filepath.Dir(path)
		}
		folders = append(folders, path)
	}
	if err := inv.arrange(derived); err != nil {
		return nil, err
	}
	for _, folder := range slices.Compact(folders) {
		if err := inv.readVarsFolders(folder); err != nil {
			return nil, err
		}
	}
	for i, text := range extra {
		all, err := inv.readExtra(fmt.Sprintf("-e number %d", i+1), text)
		if err != nil {
			return nil, err
		}
		inv.set(inv.extra, all...)
	}
	inv.classify()
	return inv, nil
}

// arrange settles which hosts are in which groups.
func (inv *Inventory) arrange(derived []Derived) error {
	if len(inv.groups) > maxGroups {
		return vars.Errorf(inv.first, "there are more than %d groups, the limit; import one cluster at a time", maxGroups)
	}
	for _, d := range derived {
		inv.group(d.Name, manifests.Position{})
	}
	for _, name := range vars.Keys(inv.groups) {
		if err := inv.measure(inv.groups[name], nil); err != nil {
			return err
		}
	}
	inv.classify()
	for _, d := range derived {
		for _, h := range inv.Hosts {
			if h.In(d.From...) {
				h.direct = append(h.direct, inv.groups[d.Name])
			}
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

var (
	// notInventory is what Ansible skips in a folder, and the folders that Kubespray keeps there.
	notInventory = regexp.MustCompile(`^\.|^(group_vars|host_vars|vars_plugins|credentials|artifacts|patches)$|(~|\.(pyc|pyo|swp|bak|rpm|md|txt|rst|orig|cfg|retry))$`)
	looksYAML    = regexp.MustCompile(`\A(?:\s*#.*\n)*\s*(?:---|%YAML|\{|[^\s\[=;#]+[ \t]*:(?:\s|$))`)
	looksINI     = regexp.MustCompile(`\A(?:\s*[#;].*\n)*\s*\[[^\s,]+\]`)
	extensions   = []string{"", ".yml", ".yaml", ".json"}
)

// eachIn calls f with what a folder holds, in order.
func (inv *Inventory) eachIn(folder string, depth int, f func(name, path string) error) error {
	if depth > maxFolders {
		return manifests.Inputf("%s is more than %d folders deep, the limit; look for a link to a folder above it", folder, maxFolders)
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return manifests.Inputf("%w; check the path", err)
	}
	for _, e := range entries {
		if path := filepath.Join(folder, e.Name()); vars.IsBrokenLink(e, path) {
			inv.warn(manifests.Position{File: path}, vars.BrokenLink)
		} else if err := f(e.Name(), path); err != nil {
			return err
		}
	}
	return nil
}

func (inv *Inventory) readSource(path string, depth int) error {
	if isFolder(path) {
		return inv.eachIn(path, depth, func(name, path string) error {
			if notInventory.MatchString(name) {
				return nil
			}
			return inv.readSource(path, depth+1)
		})
	}
	text, err := vars.ReadText(path)
	if err != nil {
		return err
	}
	if len(inv.Hosts) == 0 {
		inv.first = vars.Line(path, 1)
	}
	return inv.parse(path, text)
}

// parse goes by the content first, so that a file may have any name.
func (inv *Inventory) parse(file, text string) error {
	switch {
	case strings.HasPrefix(text, "#!"):
		return vars.Errorf(vars.Line(file, 1), "this is a script, and Kiln runs none; %s", exportFirst)
	case strings.HasPrefix(text, vaultHeader):
		return vars.Errorf(vars.Line(file, 1), "this inventory is encrypted with Ansible Vault; import a decrypted copy")
	case looksYAML.MatchString(text), slices.Contains(extensions[1:], filepath.Ext(file)) && !looksINI.MatchString(text):
		return inv.parseYAML(file, text)
	}
	return inv.parseINI(file, text)
}

func (inv *Inventory) readVarsFolders(folder string) error {
	err := inv.readVarsFolder(filepath.Join(folder, "group_vars"), "group", func(name string) vars.Set {
		if g := inv.groups[name]; g != nil {
			return g.files
		}
		return nil
	})
	if err != nil {
		return err
	}
	return inv.readVarsFolder(filepath.Join(folder, "host_vars"), "host", func(name string) vars.Set {
		if h := inv.hosts[name]; h != nil {
			return h.own
		}
		return nil
	})
}

// readVarsFolder reads for each owner only the first of NAME, NAME.yml, NAME.yaml and NAME.json.
func (inv *Inventory) readVarsFolder(folder, noun string, owner func(name string) vars.Set) error {
	if !isFolder(folder) {
		return nil
	}
	return inv.eachIn(folder, 0, func(name, path string) error {
		if name[0] == '.' {
			return nil
		}
		if owner(name) == nil && slices.Contains(extensions, filepath.Ext(name)) {
			name = strings.TrimSuffix(name, filepath.Ext(name))
		}
		first := slices.IndexFunc(extensions, func(ext string) bool {
			_, err := os.Stat(filepath.Join(folder, name+ext))
			return err == nil
		})
		switch into, chosen := owner(name), filepath.Join(folder, name+extensions[max(first, 0)]); {
		case into == nil:
			inv.warn(manifests.Position{File: path}, "has no effect, since the inventory has no %s %s", noun, name)
		case path != chosen:
			inv.warn(manifests.Position{File: path}, "has no effect, since Ansible reads only %s", chosen)
		default:
			return inv.readVars(path, 0, into)
		}
		// Ansible never opens it, so a mistake in it does no harm. It is read for the report.
		_ = inv.readVars(path, 0, vars.Set{})
		return nil
	})
}

func (inv *Inventory) readVars(path string, depth int, into vars.Set) error {
	if isFolder(path) {
		return inv.eachIn(path, depth, func(name, path string) error {
			ext := filepath.Ext(name)
			if name[0] == '.' || strings.HasSuffix(name, "~") || !slices.Contains(extensions, ext) || ext != "" && isFolder(path) {
				return nil
			}
			return inv.readVars(path, depth+1, into)
		})
	}
	all, err := inv.readVarsFile(path)
	inv.set(into, all...)
	return err
}

func (inv *Inventory) readVarsFile(path string) ([]*vars.Var, error) {
	text, err := vars.ReadText(path)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(text, vaultHeader) {
		inv.Vaulted = append(inv.Vaulted, path)
		return nil, nil
	}
	return vars.ParseYAML(path, text)
}

var extraPair = regexp.MustCompile(`^\s*([\w.-]+)=(?:"([^"]*)"|'([^']*)'|((?:\{\{.*?\}\}|\S)*))\s*`)

// readExtra takes @FILE, a mapping, or name=value pairs, whose values are always text.
func (inv *Inventory) readExtra(name, text string) (all []*vars.Var, err error) {
	if file, ok := strings.CutPrefix(text, "@"); ok {
		return inv.readVarsFile(file)
	}
	if strings.IndexAny(text, "{[") == 0 {
		return vars.ParseYAML(name, text)
	}
	for at := (manifests.Position{File: name}); text != ""; {
		m := extraPair.FindStringSubmatch(text)
		if m == nil {
			return nil, vars.Errorf(at, "is not name=value, a JSON mapping or @FILE; write one of them")
		}
		all, text = append(all, &vars.Var{Name: m[1], Value: m[2] + m[3] + m[4], At: at}), text[len(m[0]):]
	}
	return all, nil
}
