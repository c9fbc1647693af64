package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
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
	wellMetric       = prometheus.NewDesc("kiln_cluster_well", "1 when kiln status --wait would return.", nil, nil)
	problemsMetric   = prometheus.NewDesc("kiln_problems", "Problems of the cluster and its machines, by kind and by severity: fault or notice.", []string{"kind", "severity"}, nil)
	imagesMetric     = prometheus.NewDesc("kiln_node_images", "Machines that run each image.", []string{"image"}, nil)
	expectedMetric   = prometheus.NewDesc("kiln_nodes_expected", "Machines in the manifest.", nil, nil)
	nodesMetric      = prometheus.NewDesc("kiln_nodes", "Admitted machines, by role and by state: ready, silent, unknown, failing or starting.", []string{"role", "state"}, nil)
	applicantsMetric = prometheus.NewDesc("kiln_applicants", "Machines that are pending or refused.", []string{"state"}, nil)
	etcdMetric       = prometheus.NewDesc("kiln_etcd_bytes", "The size of each etcd member's database, what is in use of it, and its quota.", []string{"member", "of"}, nil)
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

// tally counts by a label that nodes choose, and so bounds its values.
type tally map[string]int

func (t tally) add(label string) {
	const most = 32
	if label = strings.ToValidUTF8(label, ""); t[label] == 0 && len(t) >= most {
		label = "other"
	}
	t[cmp.Or(label, "unknown")]++
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{leaderMetric, healthMetric, wellMetric, problemsMetric, imagesMetric, expectedMetric, nodesMetric, applicantsMetric, etcdMetric, tasksMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), monitorTimeout+membership.AnswerTime)
	defer cancel()
	var status protocol.Status
	var tasks int
	l := m.server.currentLeadership().ledger
	if l == nil || l.callRoll(ctx, everyone) != nil || l.do(ctx, func(s *formation.State, _ time.Time) error {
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
	for _, h := range []protocol.Health{protocol.HealthForming, protocol.HealthRunning, protocol.HealthReadOnly, protocol.HealthDown, protocol.HealthQuorumLost, protocol.HealthRestoring, protocol.HealthWiped, protocol.HealthUnknown} {
		gauge(healthMetric, is[h], string(h))
	}
	gauge(wellMetric, map[bool]int{true: 1}[status.Well])
	nodes, problems, images := map[[2]string]int{}, map[bool]tally{false: {}, true: {}}, tally{}
	for _, n := range status.Nodes {
		nodes[[2]string{n.Role, string(n.State())}]++
		if m := n.Etcd; m != nil && m.ID != "" {
			for of, bytes := range map[string]int64{"size": m.Size, "in-use": m.InUse, "quota": m.Quota} {
				gauge(etcdMetric, int(bytes), n.Name, of)
			}
		}
		images.add(protocol.ImageName(n.Slots.Running))
		status.Problems = append(status.Problems, n.Problems...)
	}
	for _, p := range status.Problems {
		problems[p.Notice].add(string(p.Kind))
	}
	for notice, severity := range map[bool]string{false: "fault", true: "notice"} {
		for kind, count := range problems[notice] {
			gauge(problemsMetric, count, kind, severity)
		}
	}
	for image, count := range images {
		gauge(imagesMetric, count, image)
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
