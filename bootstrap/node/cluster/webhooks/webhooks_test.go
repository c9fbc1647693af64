package webhooks

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/test/fakekube"
	"github.com/kiln/kiln/test/must"
)

// The fake keeps a patch's list as it came. What a real API server makes of it is in test/lifecycle.
func TestAnExemptionEndsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, admin := fakekube.New(t)
		path := collections[1] + "/policy"
		server.Put(path, `{"webhooks": [{"name": "a.example.com"}]}`)
		must.Do(Exempt(t.Context(), admin, time.Now().Add(Life)))
		go Lifter{&control.Status{}, admin}.Run(t.Context())

		if time.Sleep(Life - time.Second); !strings.Contains(server.JSON(path), "kube-node-lease") {
			t.Errorf("before its end: %s", server.JSON(path))
		}
		if time.Sleep(2 * control.Resync); !strings.Contains(server.JSON(path), `{"$patch":"delete","name":"`+prefix) {
			t.Errorf("after its end: %s", server.JSON(path))
		}
		asked := len(server.Requests())
		if time.Sleep(time.Hour); len(server.Requests()) != asked {
			t.Error("it still looks")
		}
	})
}

func TestOthersConditionsStay(t *testing.T) {
	server, admin := fakekube.New(t)
	server.Put(collections[0]+"/policy", `{"webhooks": [{"name": "a.example.com", "matchConditions": [{"name": "1"}, {"name": "%snever"}]}]}`, prefix)
	if left := must.Get(Lift(t.Context(), admin, time.Now())); left || len(server.Requests()) != len(collections) {
		t.Errorf("left is %t after %q", left, server.Requests())
	}
}
