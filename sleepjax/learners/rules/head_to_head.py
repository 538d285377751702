from sleepjax.learners.rules.estimates import HeadToHead as HeadToHead  # FORWARD
