//go:build vm

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// advisories is SQL that fills grype's database, in the forms that its real one has.
type advisories struct {
	strings.Builder
	ids map[string]int
}

// add makes an advisory for exactly one version, and returns its name. Debian's are for a release, and Go's own come by CPE.
func (a *advisories) add(kind, release, name, version string) string {
	advisory := fmt.Sprint(kind, release, ":", name, "@", version)
	if a.ids[advisory] > 0 {
		return advisory
	}
	id := len(a.ids) + 1
	a.ids[advisory] = id
	fmt.Fprintf(a, `INSERT INTO blobs VALUES (%[1]d, '{"id":%[2]q}'), (-%[1]d, '{"ranges":[{"version":{"type":%[3]q,"constraint":"= %[4]s"}}]}');
		INSERT INTO vulnerability_handles (id, name, status, provider_id, blob_id) VALUES (%[1]d, '%[2]s', 'active', '%[5]s', %[1]d);`,
		id, advisory, map[string]string{"deb": "dpkg", "go-module": "go"}[kind], version,
		map[string]string{"deb": "debian", "go-module": "github", "cpe": "nvd"}[kind])
	if kind == "cpe" {
		fmt.Fprintf(a, `INSERT OR IGNORE INTO cpes VALUES (1, 'a', 'golang', '%s', '', '', '', '', '', '');
			INSERT INTO affected_cpe_handles (vulnerability_id, cpe_id, blob_id) VALUES (%d, 1, -%[2]d);`, name, id)
		return advisory
	}
	fmt.Fprintf(a, `INSERT OR IGNORE INTO packages (ecosystem, name) VALUES ('%[1]s', '%[2]s');
		INSERT INTO affected_package_handles (vulnerability_id, operating_system_id, package_id, blob_id)
		SELECT %[3]d, %[4]s, id, -%[3]d FROM packages WHERE ecosystem = '%[1]s' AND name = '%[2]s';`, kind, name, id, cmp.Or(release, "NULL"))
	return advisory
}

// TestGrypeRecognisesEveryPackage gives grype an advisory for all that the lock pins. It downloads nothing.
func TestGrypeRecognisesEveryPackage(t *testing.T) {
	p := harness.New(t, "apiVersion: kiln/v1\nname: demo\n")
	dir := t.TempDir()
	env := append(harness.Offline(t), "GRYPE_CHECK_FOR_APP_UPDATE=false", "GRYPE_DB_AUTO_UPDATE=false", "GRYPE_DB_VALIDATE_AGE=false", "GRYPE_DB_CACHE_DIR="+dir)
	run := func(stdin, tool string, args ...string) string {
		t.Helper()
		var complaints strings.Builder
		cmd := exec.CommandContext(t.Context(), need.Tool(t, tool), args...)
		cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = p.Dir, env, strings.NewReader(stdin), &complaints
		out, err := cmd.Output()
		if err != nil || complaints.Len() > 0 {
			t.Fatalf("%s %q: %v\n%s", tool, args, err, &complaints)
		}
		return string(out)
	}
	// An import makes the tables that a database lacks.
	run(`CREATE TABLE db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
		INSERT INTO db_metadata VALUES ('2026-01-01 00:00:00+00:00', 6, 1, 4);`, "sqlite3", "vulnerability.db")
	run("", "grype", "db", "import", "vulnerability.db")

	p.Run("build")
	pins, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)
	a, want := &advisories{ids: map[string]int{}}, map[[2]string]bool{}
	a.WriteString(`BEGIN; INSERT INTO providers (id) VALUES ('debian'), ('github'), ('nvd');
		INSERT INTO operating_systems (id, name, release_id, major_version, minor_version, label_version, codename, channel)
		VALUES (12, 'debian', 'debian', '12', '', '', 'bookworm', ''), (13, 'debian', 'debian', '13', '', '', 'trixie', '');`)
	for _, pkg := range pins.Packages["amd64"] {
		source, version, _ := strings.Cut(cmp.Or(pkg.Source, pkg.Name), " ")
		switch source {
		case "linux-signed-amd64": // Debian's advisories name the kernel's own source.
			source, version = "linux", ""
		case pkg.Name: // grype then takes a rebuild's own version, which sorts right after its source's.
			version = ""
		}
		version = cmp.Or(strings.Trim(version, "()"), pkg.Version)
		want[[2]string{pkg.Name, a.add("deb", "13", source, version)}] = true
		a.add("deb", "12", source, version)
	}
	for _, c := range pins.Components {
		if c.Go == nil {
			continue
		}
		want[[2]string{"stdlib", a.add("cpe", "", "go", strings.TrimPrefix(c.Go.Toolchain, "go"))}] = true
		for _, m := range c.Go.Modules {
			want[[2]string{m.Used.Path, a.add("go-module", "", m.Used.Path, m.Used.Version)}] = true
		}
	}
	run(a.String()+"COMMIT;", "sqlite3", "-bail", filepath.Join(dir, "6", "vulnerability.db"))
	run("", "cp", filepath.Join(dir, "6", "vulnerability.db"), ".")
	run("", "grype", "db", "import", "vulnerability.db")

	type report struct {
		Matches []struct {
			Artifact      struct{ Name string }
			Vulnerability struct{ ID string }
		}
	}
	t.Logf("%d matches are expected", len(want))
	for _, m := range harness.Decode[report](t, run("", "grype", "sbom:out/demo.sbom.json", "--output", "json")).Matches {
		if delete(want, [2]string{m.Artifact.Name, m.Vulnerability.ID}); strings.HasPrefix(m.Vulnerability.ID, "deb12") {
			t.Errorf("%s is taken for Debian 12's", m.Artifact.Name)
		}
	}
	// The manual's gate passes, since these advisories have no fix.
	run("", "grype", "sbom:out/demo.sbom.json", "--only-fixed", "--fail-on", "high")
	if len(want) > 0 {
		t.Errorf("grype misses %q", slices.Collect(maps.Keys(want)))
	}
}
