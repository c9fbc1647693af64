// Package kube is a small client of the Kubernetes API. Callers name objects by
// their URL path and declare only the fields that they use.
package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	// requestTimeout bounds every call but a watch.
	requestTimeout = 30 * time.Second
	// maxBody bounds one answer. A list takes smaller pages to stay below it.
	maxBody = 64 << 20
)

var errTooLarge = fmt.Errorf("the answer is over %d MiB", maxBody>>20)

// Client calls one API server. It is safe for concurrent use.
type Client struct {
	server string
	http   *http.Client
}

// New returns a client that has not connected yet. It uses no proxy.
func New(c Config) (*Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(c.CA) {
		return nil, errors.New("the cluster's CA holds no PEM certificate")
	}
	config := &tls.Config{RootCAs: roots, ServerName: c.ServerName, MinVersion: tls.VersionTLS12}
	if len(c.Certificate.Certificate) > 0 {
		config.Certificates = []tls.Certificate{c.Certificate}
	}
	return Over(c.Server, &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
		// A server that lost power closes nothing, and behind a loopback balancer TCP cannot tell.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 10 * time.Second},
	}), nil
}

// Over returns a client that reaches the server at a URL by way of a transport.
func Over(server string, transport http.RoundTripper) *Client {
	return &Client{server: strings.TrimSuffix(server, "/"), http: &http.Client{Transport: transport}}
}

// FromKubeconfig is New for the bytes of a kubeconfig.
func FromKubeconfig(data []byte) (*Client, error) {
	config, err := ParseKubeconfig(data)
	if err != nil {
		return nil, err
	}
	return New(config)
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Raw returns the body at a path that need not be an object, such as /readyz or a pod's log.
func (c *Client) Raw(ctx context.Context, path string) ([]byte, error) {
	return c.call(ctx, http.MethodGet, path, "", nil)
}

// Delete removes an object, or all that a collection's path selects. What is
// already gone is no error.
func (c *Client) Delete(ctx context.Context, path string) error {
	_, err := c.call(ctx, http.MethodDelete, path, "", nil)
	if IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Client) call(ctx context.Context, method, path, contentType string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := c.open(ctx, method, path, contentType, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	data, err := io.ReadAll(io.LimitReader(answer, maxBody+1))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if len(data) > maxBody {
		return nil, fmt.Errorf("%s %s: %w", method, path, errTooLarge)
	}
	return data, nil
}

func (c *Client) open(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json, */*")
	req.Header.Set("User-Agent", "kiln")
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 == 2 {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
	status := &StatusError{}
	if json.Unmarshal(text, status) != nil || status.Message == "" {
		status.Message = strings.TrimSpace(string(text))
	}
	status.Code = resp.StatusCode
	if secretPath.MatchString(req.URL.Path) && method != http.MethodGet {
		status.Message = withoutValues(text)
	}
	return nil, fmt.Errorf("%s %s: %w", method, path, status)
}

// StatusError is the server's refusal.
type StatusError struct {
	Code    int    `json:"code"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%d %s: %s", e.Code, http.StatusText(e.Code), e.Message)
}

// IsNotFound reports whether the object does not exist.
func IsNotFound(err error) bool { return hasCode(err, http.StatusNotFound) }

// IsConflict reports whether the object exists already, or changed since it was read.
func IsConflict(err error) bool { return hasCode(err, http.StatusConflict) }

// IsRefusal reports whether the server answered with an error, rather than not at all.
func IsRefusal(err error) bool {
	_, answered := errors.AsType[*StatusError](err)
	return answered
}

func hasCode(err error, code int) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Code == code
}
