package daemons

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// The tunnel time-out is long because a quiet watch or exec session is a
// connection with no traffic. maxconn is left to follow the limit on open
// files: HAProxy refuses to start with one that does not fit.
const haproxyHead = `global
  user haproxy
  group haproxy
  fd-hard-limit 50000
  log stdout format short daemon notice

defaults
  log global
  timeout connect 2s
  timeout check 5s
  timeout client 1m
  timeout server 1m
  timeout tunnel 4h
  option redispatch 1

listen statistics
  mode http
  bind :9000
  stats enable
  stats uri /

listen api
  mode tcp
  bind :%d
  balance leastconn
  option httpchk GET /readyz
  http-check expect status 200,401,403
  default-server check check-ssl ca-file %s verifyhost kubernetes inter 2s fall 3 rise 1
`

// HAProxy balances over the control planes that have committed, trusting the
// cluster CA in caFile.
func HAProxy(o protocol.DesiredState, caFile string) Daemon {
	config := fmt.Appendf(nil, haproxyHead, protocol.APIPort, caFile)
	for _, cp := range o.ControlPlanes {
		config = fmt.Appendf(config, "  server %s %s on-marked-down shutdown-sessions\n", cp.Name, cp.API())
	}
	return Daemon{"haproxy.service", "/run/kiln/haproxy.cfg", config}
}

// HAProxyHealthy fails unless the statistics page answers.
func HAProxyHealthy(ctx context.Context) error { return answersOK(ctx, "http://127.0.0.1:9000/") }
