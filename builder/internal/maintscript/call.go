package maintscript

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// call is one command, with its options taken apart.
type call struct {
	files
	program  string
	operands []string
	options  map[string][]string
}

func (c call) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return c.options[name] != nil })
}

func (c call) value(name string) string {
	if values := c.options[name]; values != nil {
		return values[len(values)-1]
	}
	return ""
}

// operand returns "" for one that is missing.
func (c call) operand(i int) string {
	if i < len(c.operands) {
		return c.operands[i]
	}
	return ""
}

// opaque is the outcome of a command that changes nothing, and whose answer is not known.
func (c call) opaque() status {
	c.print(unknown + "\n")
	return unsure
}

// leftOver is the outcome of a command that may change anything.
func (c call) leftOver() status {
	c.leave("%s", c.step)
	return c.opaque()
}

// model is what is known of a program.
type model struct {
	// options are as in "p|parents m|mode=", where = takes a value and the first name counts.
	// With raw, all arguments are operands, and may be unknown.
	options string
	run     func(call) status
	// asks is set for one that changes nothing.
	asks bool
}

const raw = "raw"

var models = map[string]model{}

// The table refers to itself, through the commands that run others.
func init() {
	for _, table := range []map[string]model{builtins, fileCommands, textCommands, accountCommands, dpkgCommands, unitCommands, answers} {
		for names, m := range table {
			for name := range strings.FieldsSeq(names) {
				models[name] = m
			}
		}
	}
}

func always(s status) model { return model{raw, func(call) status { return s }, true} }

// answers are the commands that need no model.
var answers = map[string]model{
	// These act on the running system, which a node starts afresh.
	`: true trap shopt tput wait sleep sync logger invoke-rc.d deb-systemd-invoke service start-stop-daemon udevadm modprobe rmmod sysctl
	kill killall pkill dbus-send busctl apparmor_parser restorecon telinit mount umount nscd ulimit`: always(success),
	// Kiln does these for the whole image, or a node does as it boots.
	`ldconfig depmod update-initramfs update-grub update-ca-certificates systemd-tmpfiles augenrules`: always(success),
	// These keep dpkg's own records, caches that programs can do without, or indexes of manuals and menus.
	`dpkg-maintscript-helper ucfr py3compile pypy3compile py3clean helpztags install-info mandb update-menus update-mime update-mime-database
	update-icon-caches update-desktop-database fc-cache update-catalog update-xmlcatalog install-docs vgcfgbackup`: always(success),
	// Nothing runs, and nothing is mounted but /proc, without which Java's script gives up.
	`false pidof pgrep aa-enabled aa-status selinuxenabled findmnt runlevel tty`: always(failure),
	`mountpoint`: {"q|quiet", func(c call) status { return statusOf(c.resolve(c.operand(0)) == "/proc") }, true},
	`ischroot`:   always(success),
	`hostname dnsdomainname date df du ps lsmod md5sum sha1sum sha256sum sha512sum od wc diff locale getconf nproc
	lsb_release systemd-detect-virt uuidgen base64 getcap fold fmt seq`: {raw, call.opaque, true},
}

func (sh *shell) call(args []string) status {
	c := call{files: files{sh, "`" + strings.Join(args, " ") + "`"}, program: args[0], operands: args[1:]}
	if slices.Contains(searchPath, path.Dir(c.program)) {
		c.program = path.Base(c.program)
	}
	if path.Dir(c.program) == "/etc/init.d" {
		return success
	}
	m, modelled := models[c.program]
	switch {
	case !modelled:
		return c.external(args)
	case m.options == raw || known(args...) && c.parse(m.options):
		return m.run(c)
	case m.asks:
		return c.opaque()
	}
	return c.leftOver()
}

// parse reads options as GNU's programs do, and reports whether it knows them all.
func (c *call) parse(spec string) bool {
	names, valued := map[string]string{}, map[string]bool{}
	for option := range strings.FieldsSeq(spec) {
		aliases := strings.Split(strings.TrimSuffix(option, "="), "|")
		valued[aliases[0]] = strings.HasSuffix(option, "=")
		for _, alias := range aliases {
			names[alias] = aliases[0]
		}
	}
	args := c.operands
	c.operands, c.options = nil, map[string][]string{}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			c.operands = append(c.operands, args...)
			break
		} else if len(arg) < 2 || arg[0] != '-' {
			c.operands = append(c.operands, arg)
			continue
		}
		alias, value, attached := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if arg[1] != '-' && (len(alias) < 2 || names[alias] == "") {
			if alias, value, attached = arg[1:2], arg[2:], len(arg) > 2; attached && !valued[names[alias]] {
				args = append([]string{"-" + value}, args...)
			}
		}
		name := names[alias]
		if name == "" || valued[name] && !attached && len(args) == 0 {
			return false
		}
		if valued[name] && !attached {
			value, args = args[0], args[1:]
		}
		c.options[name] = append(c.options[name], value)
	}
	return true
}

// external reads a program that is itself a shell script.
func (c call) external(args []string) status {
	program := c.find(args[0])
	if program == "" && known(args[0]) && !slices.ContainsFunc(c.left, func(step string) bool { return strings.HasPrefix(step, "`") }) {
		// Debian would not have it either, unless an earlier step had made it.
		return 127
	}
	if text, _ := c.read(program); isShell(text) {
		return c.script(program, text, args[1:])
	}
	return c.leftOver()
}

// script keeps a called script's changes to files only if it has understood all of it.
func (c call) script(name, text string, args []string) status {
	environment := maps.Clone(c.vars)
	maps.DeleteFunc(environment, func(name, _ string) bool { return !c.exported[name] })
	child := newShell(c.reading, name, args, environment)
	child.dir, child.umask, child.in, child.doubt = c.dir, c.umask, c.in, c.inDoubt()
	left, since := c.left, len(c.journal)
	c.left = nil
	result := child.source(name, text)
	c.unfinished(since)
	inner := c.left
	if c.left = left; len(inner) == 0 {
		c.print(child.out.String())
		return result
	}
	c.undo(since, func(string) bool { return true })
	c.journal = c.journal[:since]
	return c.leftOver()
}
