package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/firstboot"
	"github.com/kiln/kiln/bootstrap/node/networkd"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// userData is taken in once, by whichever task asks first.
type userData struct {
	sync.Mutex
	ticket *protocol.Ticket
}

// takeUserData returns the ticket, from user-data of either kind, once its network is set up.
func (a *agent) takeUserData(ctx context.Context) (protocol.Ticket, error) {
	a.userData.Lock()
	defer a.userData.Unlock()
	if a.userData.ticket != nil {
		return *a.userData.ticket, nil
	}
	if err := firstboot.Apply(ctx); errors.Is(err, firstboot.ErrPending) {
		return protocol.Ticket{}, fmt.Errorf("%w: %w", errNoTicket, err)
	} else if err != nil {
		return protocol.Ticket{}, err
	}
	ticket, err := readTicket(protocol.TicketPath)
	if err == nil {
		err = networkd.Apply(ctx, ticket.Network.Interfaces)
	}
	// Once a node has orders, theirs are the newer servers.
	if err == nil && a.orders.get().Machine.Name == "" {
		err = setServers(ctx, ticket.Network)
	}
	if err != nil {
		return ticket, err
	}
	slog.Info("read the ticket of the role " + ticket.Role + " in cluster " + ticket.Cluster)
	a.userData.ticket = &ticket
	return ticket, nil
}

func setServers(ctx context.Context, n manifests.HostNetwork) error {
	return errors.Join(host.SetResolver(ctx, n.Nameservers, n.SearchDomains), networkd.SetTimeServers(ctx, n.TimeServers))
}

func dial(t protocol.Ticket, certificate *tls.Certificate) (*client.Client, error) {
	c, err := client.New(t.URLs, t.Pin, certificate)
	if err != nil {
		return nil, err
	}
	return c, c.UseProxy(t.Proxy)
}
