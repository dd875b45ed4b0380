"""The optimisers, written once over any back end and any Source."""
