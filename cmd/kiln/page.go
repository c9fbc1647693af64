package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
	"github.com/kiln/kiln/manifests"
)

type pageOptions struct {
	life   time.Duration
	port   uint16
	direct bool
}

func newPage(g *globals) *cobra.Command {
	var p pageOptions
	cmd := &cobra.Command{
		Use:   "page",
		Short: "Print a link that opens the status page in a browser",
		Long: `Print a link that opens the status page in a browser.

The link works once, within five minutes, and lets that browser tab look but change
nothing. It leads to a relay on 127.0.0.1, which checks the rendezvous by its pin,
moves on when a member fails, and runs until it is interrupted.

With --direct the link leads to a member itself, and the command ends at once. The
browser then warns of the certificate; compare its fingerprint with the printed one.`,
		Example: `  kiln page
  kiln page --port 8443
  kiln page --direct --life 168h`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error { return p.run(cmd, o) }),
	}
	flags := cmd.Flags()
	flags.DurationVar(&p.life, "life", 12*time.Hour, "how long the page stays logged in")
	flags.Uint16Var(&p.port, "port", 0, "the relay's `port` (default: any free one)")
	flags.BoolVar(&p.direct, "direct", false, "link to the rendezvous itself, as for a phone")
	cmd.MarkFlagsMutuallyExclusive("port", "direct")
	return cmd
}

func (p pageOptions) run(cmd *cobra.Command, o connection) error {
	life, err := seconds("life", p.life)
	if err != nil {
		return err
	}
	link, err := o.Rendezvous.Page(cmd.Context(), protocol.PageRequest{Seconds: life})
	if err != nil {
		return err
	}
	urls := o.URLs
	if p.direct && o.lab != nil {
		return manifests.Inputf("the lab's rendezvous is for this machine alone; leave out --direct")
	} else if p.direct && len(o.Manifest.Rendezvous.URLs) > 0 {
		// The address at which kiln serve listens on this machine is of no use to another.
		urls = o.Manifest.Rendezvous.URLs
	}
	anonymous, err := client.New(urls, o.Keyring.Pin(), nil)
	if err != nil {
		return err
	}
	defer anonymous.Close()
	if p.direct {
		return linkDirectly(cmd, anonymous, link)
	}
	l, err := listen("port", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(p.port))))
	if err != nil {
		return err
	}
	relay := &http.Server{Handler: page.Relay(anonymous), ReadHeaderTimeout: 30 * time.Second}
	defer context.AfterFunc(cmd.Context(), func() { _ = relay.Close() })()
	if err := printLink(cmd, "http://"+l.Addr().String(), link, "The page needs this command; Ctrl-C stops it."); err != nil {
		return err
	}
	if err := relay.Serve(l); cmd.Context().Err() == nil {
		return err
	}
	return nil
}

// linkDirectly reads the certificate over a pinned connection, so its fingerprint can be believed.
func linkDirectly(cmd *cobra.Command, c *client.Client, link protocol.PageLink) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Minute)
	defer cancel()
	response, err := c.Send(ctx, http.MethodGet, page.Path, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return printLink(cmd, "https://"+response.Request.URL.Host, link, fmt.Sprintf(
		"The browser will warn of the certificate. Go on only if its SHA-256 fingerprint is\n  %x", sha256.Sum256(response.TLS.PeerCertificates[0].Raw)))
}

func printLink(cmd *cobra.Command, origin string, link protocol.PageLink, note string) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s\nThis link works once, until %s, and logs in until %s:\n",
		note, link.Expires.Local().Format(time.TimeOnly), link.Until.Local().Format("2 Jan 15:04 MST"))
	_, err := fmt.Fprintln(cmd.OutOrStdout(), origin+link.Path)
	return err
}
