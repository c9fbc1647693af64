package component

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/kiln/kiln/test/must"
)

func TestAnInstalledKilnPassesOverALeftoverKilnBoot(t *testing.T) {
	self := Self{Version: "1.1.0", Published: true, Sum: "h1:x", Executable: filepath.Join(t.TempDir(), "kiln")}
	must.Get(0, os.WriteFile(self.Executable+"-boot", program("amd64", "old"), 0o755))
	_, err := self.BootOrigin("amd64", false)
	says(t, err, "no kiln-boot for amd64")
	must.Get(0, os.Rename(self.Executable+"-boot", self.Executable+"-boot-amd64"))
	must.Get(self.BootOrigin("amd64", false))

	says(t, self.vetStamp(debug.Module{Version: "v1.0.0"}), "Kiln v1.0.0")
	must.Get(0, self.vetStamp(debug.Module{Version: "v1.1.0"}))
	must.Get(0, self.vetStamp(debug.Module{Version: "(devel)"}))
}

func TestAKilnFromACheckoutPassesOverTheKilnBootOfAnotherCommit(t *testing.T) {
	older := debug.Module{Version: "v0.0.0-20260101000000-aaaaaaaaaaaa"}
	for _, version := range []string{"0.0.0-20260202000000-bbbbbbbbbbbb", "0.0.0-20260202000000-bbbbbbbbbbbb+dirty"} {
		self := Self{Version: version}
		says(t, self.vetStamp(older), "Kiln "+older.Version)
		must.Get(0, self.vetStamp(debug.Module{Version: "v" + version}))
	}
	must.Get(0, Self{Version: "devel"}.vetStamp(older))
}
