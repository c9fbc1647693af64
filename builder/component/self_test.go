package component

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"
)

func TestAnInstalledKilnPassesOverALeftoverKilnBoot(t *testing.T) {
	self := Self{Version: "1.1.0", Published: true, Sum: "h1:x", Executable: filepath.Join(t.TempDir(), "kiln")}
	must(0, os.WriteFile(self.Executable+"-boot", program("amd64", "old"), 0o755))
	_, err := self.BootOrigin("amd64", false)
	says(t, err, "no kiln-boot for amd64")
	must(0, os.Rename(self.Executable+"-boot", self.Executable+"-boot-amd64"))
	must(self.BootOrigin("amd64", false))

	says(t, self.vetStamp(debug.Module{Version: "v1.0.0"}), "Kiln v1.0.0")
	must(0, self.vetStamp(debug.Module{Version: "v1.1.0"}))
	must(0, self.vetStamp(debug.Module{Version: "(devel)"}))
}
