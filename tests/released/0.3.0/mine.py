from shapes import body

from data.own_features import feature


@feature(bound=1)
def rose(bars):
    return body(bars)
