package maintscript

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/passwd"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func system() *System {
	s := &System{Tree: tree.New(), Arch: "arm64", Fixed: func(e tree.Entry) bool { return e.Origin == "the user" }, Accounts: &passwd.DB{
		Users: must.Get(passwd.Parse("root:x:0:0::/root:/bin/sh\n", "Debian")), Groups: must.Get(passwd.Parse("root:x:0:\nadm:x:4:\nnogroup:x:65534:\n", "Debian")),
	}}
	for name, text := range map[string]string{
		"/usr/bin/vendor": "\x7fELF" + unknown, "/usr/bin/a": "", "/usr/bin/b": "", "/usr/share/p/default.conf": "default\n", "/usr/lib/systemd/system/p.service": "",
		"/usr/lib/p/plain": "#!/bin/sh\necho $1 >/etc/plain", "/usr/lib/p/mixed": "#!/bin/sh\ntouch /etc/half; vendor", "/etc/own": "mine\n",
	} {
		e := tree.Entry{Path: name, Mode: 0o755, Content: tree.Bytes([]byte(text)), Origin: "package p"}
		if name == "/etc/own" {
			e.Origin = "the user"
		}
		_ = s.Tree.Add(e, tree.Entry{Path: "/tmp", Kind: tree.Dir}, tree.Entry{Path: "/work", Kind: tree.Dir, Mode: 0o755})
	}
	return s
}

func installWith(s *System, name, script string) ([]string, error) {
	return s.Install(debian.Unpacked{Package: lock.Package{Name: "p"}, Scripts: map[string]tree.Content{
		name: tree.Bytes([]byte("#!/bin/sh\n" + script)), "templates": tree.Bytes([]byte("Template: p/port\nType: string\nDefault: 80\n")),
	}})
}

// These print what they do, in an empty folder.
var portable = []string{
	`f() { local x=in; echo $# "$1" $x; return 3; }; x=out; f "a b" c; echo $? $x ${y:-none} ${x%t} ${#x} $((1 + 2))`,
	`for i in 1 2 3 4; do case $i in 1) continue;; [3-9]) break;; *) echo $i;; esac; done; n=0; until [ $n -ge 2 ]; do n=$(expr $n + 1); done; echo $n`,
	`[ a = a -a ! -e x -o -z a ] && echo 1; [ \( a = b -o b = b \) -a -n "" ] || echo 2; test ! "" && echo 3; ! false && (x=1; exit 4); echo $? $x`,
	"x=1; cat <<E\n$x \\$x `echo y`\nE\ncat <<'E'\n$x \\$x\nE\ncat <<-E\n\tz\n\tE\necho a\\ b; y=c\\ d; echo $y; printf '%s-%03d\\n' a 1 b 2",
	`printf 'a:b c\nd:e\n' | while IFS=: read x y; do echo "$y/$x"; done; set -- 1 2 3; shift; echo "$@"; eval 'z=$1'; echo $z; A=1 sh -c 'echo $A$z'`,
	`mkdir -p a/b; echo 1 >a/b/f; echo 2 >>a/b/f; cp -r a c; mv c/b/f c/g; ln -s g c/l; rm -r a; rmdir c 2>/dev/null; echo * c/* c/none*; cat c/l; readlink c/l`,
	`umask 027; touch f; mkdir d; for m in g+s u=rwX,o+r 755 a-w +x 00700; do chmod $m f d; stat -c %a f; stat -c %a d; done; install -m 640 f d/g; stat -c %a d/g`,
	`printf 'a 1\n#b 2\nc+ 3\n' >f; sed -i -e 's/^#\(b\) \([0-9]\)/\2 & \1/' -e '/^a/d' -e '$a end' f; sed -nE '/^c\+/!s|(.)$|<\1>|p' f; sed 's/c+/x/;1i top' f`,
	`printf 'ab\na.\nA b\n' >f; grep -c a f; grep -F a. f; grep -iw a f; grep -vE '^(ab|x)$' f; grep -x 'a\(b\|c\)' f; grep -qs a none; echo $?`,
	`printf 'a b\na b\nc  d\n' | uniq | awk '{print $2}' | tail -n 1; echo a:b | awk -F: '{ print $3 }'; true | awk '/x/ {print}'; echo 'echo e' | sh`,
	`printf 'a\nb\na\nc\na\n' >f; sed '0,/a/ s/a/1/' f; sed -n '1,\|a|p' f; sed '/b/,/c/{s/a/2/;/c/d}' f; sed '2,1d;/c/!{p}' f; ls; ls -A none; expr abc : 'a\(.\)'; expr abc : x`,
	`echo a:b:c | cut -d: -f2 | tr a-z A-Z; printf 'b\na\nb\n' | sort -u | head -n 1; basename /a/b.c .c; dirname /a/b/; mkdir d; touch d/f; find d -type f -name 'f*'`,
	`mkdir -p d/e; touch d/e/f; find d/ -type f -printf '%p %P %f\n'; find d -mindepth 1 -maxdepth 1`,
}

func TestAgreesWithDash(t *testing.T) {
	for _, script := range portable {
		cmd := exec.CommandContext(t.Context(), need.Tool(t, "dash"), "-c", script+"\ntrue")
		cmd.Dir = t.TempDir()
		want, s := must.Get(cmd.Output()), system()
		left, err := installWith(s, "postinst", "cd /work; {\n"+script+"\n} >/out")
		if got := describe(s, "/out"); err != nil || left != nil || !strings.HasSuffix(got, " 0:0 "+string(want)) {
			t.Errorf("%s\ngave %q, left %q, %v\nwant %q", script, got, left, err, want)
		}
	}
}

// describe takes a path, a user's name or "units".
func describe(s *System, what string) string {
	e, ok := s.Tree.Get(what)
	switch u := s.Accounts.Users.Find(what); {
	case what == "units":
		return fmt.Sprint(s.Enabled)
	case what == "/etc/group":
		return s.Accounts.Files()[what]
	case u != nil:
		return fmt.Sprint(u.ID, ":", u.GID, " ", u.Home, " ", u.Shell)
	case !ok || what[0] != '/':
		return "absent"
	}
	return fmt.Sprintf("%o %d:%d %s%s", e.Mode, e.UID, e.GID, e.Target, must.Get(e.Content.ReadAll()))
}

var installations = []struct{ script, what, want, left string }{
	{"getent passwd u >/dev/null || adduser --quiet --system --group --home /var/lib/u u", "/var/lib/u", "755 949:949 ", ""},
	{"id u || adduser --system u", "u", "949:65534 /nonexistent /usr/sbin/nologin", ""},
	{"groupadd -r -g 64045 g; useradd -rM -u 64045 -g g -d /x -s /bin/false u", "u", "64045:64045 /x /bin/false", ""},
	{"echo 'u u -' | systemd-sysusers -; adduser u adm; usermod -aG nogroup u", "/etc/group", "root:x:0:\nadm:x:4:u\nnogroup:x:65534:u\nu:x:949:\n", ""},
	{"dpkg-statoverride --list /usr/bin/a || dpkg-statoverride --update --add root adm 2755 /usr/bin/a", "/usr/bin/a", "2755 0:4 ", ""},
	{"ucf --three-way /usr/share/p/default.conf /etc/p.conf", "/etc/p.conf", "755 0:0 default\n", ""},
	{`for f in $(find /usr/share/p -type f -printf '%P\n'); do [ -n "$(ucfq -w /etc/$f)" ] || ucf /usr/share/p/$f /etc/$f; done`, "/etc/default.conf", "755 0:0 default\n", ""},
	{". /usr/share/debconf/confmodule; db_get p/port; echo $RET >/etc/port", "/etc/port", "644 0:0 80\n", ""},
	{`dpkg --compare-versions "$2" lt-nl 2 && touch /old; dpkg --compare-versions "$2" lt 2 || touch /old`, "/old", "absent", ""},
	{"deb-systemd-helper enable p.service q.timer; systemctl disable q.timer; deb-systemd-helper debian-installed r && systemctl enable r", "units", "[{p.service p false}]", ""},
	{"for o in 'a 20' 'b 10'; do update-alternatives --install /usr/bin/x x /usr/bin/$o; done", "/etc/alternatives/x", "777 0:0 /usr/bin/a", ""},
	{"for o in 'a 20' 'b 10'; do update-alternatives --install /usr/bin/x x /usr/bin/$o; done; update-alternatives --set x /usr/bin/b", "/etc/alternatives/x", "777 0:0 /usr/bin/b", ""},
	{`chmod 4755 /usr/bin/vendor; cd /; [ -d / ]`, "/usr/bin/vendor", "4755 0:0 \x7fELF" + unknown, ""},
	{"mountpoint -q /proc || exit 1; mountpoint -q /work || touch /done", "/done", "644 0:0 ", ""},
	{"/usr/lib/p/plain word", "/etc/plain", "644 0:0 word\n", ""},
	{"t=$(mktemp); echo a >$t; cp $t /tmp/kept", "/tmp/kept", "absent", ""},
	{"echo theirs >/etc/own; rm /etc/own; chgrp adm /etc/own", "/etc/own", "755 0:4 mine\n", ""},
	{`[ "$(uname -r)" = x ] && rm -f /none; vendor=$(hostname); echo $vendor; touch /done`, "/done", "644 0:0 ", ""},

	{"vendor keygen -o /etc/key", "/etc/key", "absent", "`vendor keygen -o /etc/key`"},
	{"find /usr/bin/a -printf '%T@' >/etc/age", "/etc/age", "absent", "writing /etc/age"},
	{"t=$(mktemp); hostname >$t; mv $t /etc/name", "/etc/name", "absent", "writing /etc/name"},
	{"head -c 8 /dev/urandom >>/usr/share/p/default.conf", "/usr/share/p/default.conf", "755 0:0 default\n", "writing /usr/share/p/default.conf"},
	{`if [ "$(uname -r)" = x ]; then adduser --system u; else systemctl enable p; fi`, "u", "absent", "`adduser --system u`;`systemctl enable p`"},
	{`x=a; hostname | grep -q y && x=b; mkdir /etc/$x`, "/etc/a", "absent", "`mkdir /etc/...`"},
	{`f() { hostname | grep -q y && return; touch /etc/f; }; f; touch /etc/g`, "/etc/g", "644 0:0 ", "writing /etc/f"},
	{`while true; do hostname | grep -q y && break; done; touch /etc/g`, "/etc/g", "644 0:0 ", ""},
	{"/usr/lib/p/mixed", "/etc/half", "absent", "`/usr/lib/p/mixed`"},
	{"adduser --system --new-option u", "u", "absent", "`adduser --system --new-option u`"},
	{"echo u:x:0:0:::/bin/sh >>/etc/passwd", "/etc/passwd", "absent", "writing /etc/passwd"},
	{"update-rc.d p defaults; update-rc.d old defaults", "units", "[]", "starting /etc/init.d/old at boot, for which there is no old.service"},
	{"exit 1; touch /late", "/late", "absent", "all after the error at line 2 of its postinst"},
	{"vendor '\x1b[2J'", "/late", "absent", "`vendor  [2J`"},
	{"mkdir /{1..9999999999}", "/1", "absent", "`...`"},
	{"if", "/late", "absent", "all of postinst, which Kiln cannot read"},
	{"x=a; while :; do x=$x$x; done", "/late", "absent", "the rest of its postinst, which takes over 50000 steps or nests over 100 deep"},
	{"f() { f | f; }; f", "/late", "absent", "the rest of its postinst, which takes over 50000 steps or nests over 100 deep"},
}

func TestInstall(t *testing.T) {
	for _, c := range installations {
		s := system()
		left, err := installWith(s, "postinst", c.script)
		if got := describe(s, c.what); err != nil || got != c.want || strings.Join(left, ";") != c.left {
			t.Errorf("%s\n%s is %q, with %q left over, %v\nwant %q, with %q", c.script, c.what, got, left, err, c.want, c.left)
		}
	}
}

func TestPreinstComesBeforeTheFiles(t *testing.T) {
	s := system()
	left, err := installWith(s, "preinst", "[ -e /usr/bin/a ] && touch /seen; rm -f /usr/bin/a; echo x >/usr/bin/b; dpkg-statoverride --add root adm 750 /usr/bin/b")
	got := []string{describe(s, "/seen"), describe(s, "/usr/bin/a"), describe(s, "/usr/bin/b")}
	if err != nil || left != nil || !slices.Equal(got, []string{"absent", "755 0:0 ", "750 0:4 "}) {
		t.Errorf("%q, left %q, %v", got, left, err)
	}
}

func FuzzInstall(f *testing.F) {
	for _, script := range portable {
		f.Add(script)
	}
	for _, c := range installations[:len(installations)-2] {
		f.Add(c.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		s := system()
		_, _ = installWith(s, "postinst", script)
		for _, e := range s.Tree.Entries() {
			if text := string(must.Get(e.Content.ReadAll())); !known(e.Path, e.Target) || !known(text) && text != "\x7fELF"+unknown || e.Path == "/etc/own" && text != "mine\n" {
				t.Errorf("%q holds %q", e.Path, text)
			}
		}
	})
}
