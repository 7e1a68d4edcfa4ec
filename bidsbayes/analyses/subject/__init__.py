"""One subject's GLM: the plan, designs, likelihoods, maps, and their saving."""
