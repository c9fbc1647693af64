package rendezvous

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

const (
	healthPath     = "/healthz"
	monitorTimeout = 3 * time.Second
)

func (s *server) monitorHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+healthPath, s.health)
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}

// health is 200 when a request to this member would reach a leader with a quorum.
func (s *server) health(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), monitorTimeout)
	defer cancel()
	err := errNotLeading
	if p := s.currentLeadership(); p.ledger != nil {
		err = p.ledger.do(ctx, func(*formation.State, time.Time) error { return nil })
	} else if p.leader != "" {
		who, _ := s.identify(request, anyone)
		err = s.passOn(w, request.WithContext(ctx), nil, who, p)
	}
	switch {
	case err == nil:
		_, _ = io.WriteString(w, "ok\n")
	case !errors.Is(err, errPassedOn):
		http.Error(w, errNotLeading.Error(), http.StatusServiceUnavailable)
	}
}

type metrics struct {
	server   *server
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	writes   prometheus.Histogram
}

var (
	leaderMetric     = prometheus.NewDesc("kiln_rendezvous_leader", "Whether this member leads. Only the leader reports on the cluster.", nil, nil)
	healthMetric     = prometheus.NewDesc("kiln_cluster_health", "1 for the cluster's health, 0 for the others.", []string{"health"}, nil)
	expectedMetric   = prometheus.NewDesc("kiln_nodes_expected", "Machines in the manifest.", nil, nil)
	nodesMetric      = prometheus.NewDesc("kiln_nodes", "Admitted machines, by role and by state: ready, silent, unknown, failing or starting.", []string{"role", "state"}, nil)
	applicantsMetric = prometheus.NewDesc("kiln_applicants", "Machines that are pending or refused.", []string{"state"}, nil)
	tasksMetric      = prometheus.NewDesc("kiln_chores", "Tokens and admissions that wait for a control plane.", nil, nil)
)

func newMetrics(s *server) *metrics {
	m := &metrics{
		server:   s,
		registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "kiln_rendezvous_requests_total", Help: "Requests that this member answered, by route and outcome.",
		}, []string{"route", "code"}),
		writes: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "kiln_rendezvous_store_seconds", Help: "Time of each transaction with the store.", Buckets: prometheus.ExponentialBuckets(0.0005, 4, 8),
		}),
	}
	m.registry.MustRegister(m, m.requests, m.writes, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{leaderMetric, healthMetric, expectedMetric, nodesMetric, applicantsMetric, tasksMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), monitorTimeout)
	defer cancel()
	var status protocol.Status
	var tasks int
	l := m.server.currentLeadership().ledger
	if l == nil || l.do(ctx, func(s *formation.State, _ time.Time) error {
		status, tasks = s.View().Status(), s.View().Tasks()
		return nil
	}) != nil {
		gauge(leaderMetric, 0)
		return
	}
	gauge(leaderMetric, 1)
	gauge(expectedMetric, status.Expected)
	gauge(tasksMetric, tasks)
	is := map[protocol.Health]int{status.Health: 1}
	for _, h := range []protocol.Health{protocol.HealthForming, protocol.HealthRunning, protocol.HealthDown, protocol.HealthQuorumLost, protocol.HealthRestoring, protocol.HealthWiped, protocol.HealthUnknown} {
		gauge(healthMetric, is[h], string(h))
	}
	nodes := map[[2]string]int{}
	for _, n := range status.Nodes {
		nodes[[2]string{n.Role, string(n.State())}]++
	}
	for labels, count := range nodes {
		gauge(nodesMetric, count, labels[:]...)
	}
	pending := map[bool]int{}
	for _, a := range status.Applicants {
		pending[a.Pending]++
	}
	gauge(applicantsMetric, pending[true], "pending")
	gauge(applicantsMetric, pending[false], "refused")
}
