extern "C" int scale(float *values, float factor, int n);

int main() {
  float values[] = {1, 2, 3};
  return scale(values, 2, 3) != 0 || values[0] != 2 || values[1] != 4 || values[2] != 6;
}
