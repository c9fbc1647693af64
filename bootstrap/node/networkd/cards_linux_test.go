package networkd

import (
	"os"
	"strings"
	"testing"
)

func TestCardsThatComeLaterAreLeftAlone(t *testing.T) {
	later, pods := t.TempDir()+"/later.network", t.TempDir()+"/pods.network"
	own, storage, eni := card{"ens5", "02:00:00:00:00:05"}, card{"ens6", "02:00:00:00:00:06"}, card{"ens7", "02:00:00:00:00:07"}
	for _, step := range []struct {
		what     string
		reboot   bool
		cards    []card
		kept     string
		attached bool
	}{
		{"the first boot", true, []card{own, storage}, "ens5 ens6", false},
		{"each gets a twin of its MAC address", false, []card{own, storage, {"enP1s1", own.mac}, {"enP2s2", storage.mac}}, "ens5 ens6", false},
		{"a card is attached", false, []card{own, storage, eni}, "ens5 ens6", true},
		{"a boot with that card", true, []card{own, storage, eni}, "ens5 ens6", true},
		{"both others go", false, []card{own}, "ens5 ens6", false},
		{"a boot with a new card", true, []card{own, eni}, "ens5 ens7", false},
	} {
		if step.reboot {
			_ = os.Remove(later)
		}
		changed, err := leaveCards(later, pods, step.cards, own.name)
		names, _ := os.ReadFile(later)
		macs, _ := os.ReadFile(pods)
		if err != nil || changed != step.reboot || !strings.Contains(string(names), "\nName=!"+step.kept+"\n") ||
			strings.Contains(string(macs), "\nPermanentMACAddress="+eni.mac+"\n") != step.attached || !step.attached && macs != nil {
			t.Fatalf("%s: changed %v, %v\n%s%s", step.what, changed, err, names, macs)
		}
	}
}
