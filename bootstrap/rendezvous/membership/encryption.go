package membership

// CannotEncrypt reports whether n is a Node whose image ignores cluster.network.encryption.
func (n *Node) CannotEncrypt() bool { return n.InKubernetes() && n.Committed && n.Level == 0 }
