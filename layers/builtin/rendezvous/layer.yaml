apiVersion: kiln/v1
description: kiln-rendezvous, with which the control planes host the rendezvous
